"""Inputs with an index or with names are aligned by them, or rejected."""

import jax
import numpy as np
import pandas as pd
import pytest

import jsm
from jsm import priors
from jsm.inputs.configs import build_config

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(6, 4)), list("uvwxyz"), ["y", "a", "b", "c"])
X = FRAME[["a", "b", "c"]]
DATA = jsm.Data(FRAME["y"], X)
VALUES = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})


def convert_model(model, data=DATA):
    return model.convert(data, np.float64, np)[0]


def test_every_pandas_argument_is_aligned_to_the_response():
    columns = {"weights": range(1, 7), "offset": range(6), "mask": [1, 1, 0, 1, 1, 1]}
    columns |= {"censoring": [0, 2, 0, -1, 1, 1], "upper": range(9, 15), "trials": range(2, 8)}
    columns |= {"variance_X": range(6), "dates": range(1990, 1996)}
    shuffled = pd.DataFrame(columns, FRAME.index).iloc[[3, 0, 5, 1, 4, 2]]
    data = jsm.Data(FRAME["y"], X[::-1], **shuffled)
    np.testing.assert_array_equal(data.X, X)
    assert data.labels.dates.tolist() == list(columns.pop("dates"))
    for name, expected in columns.items():
        assert np.ravel(getattr(data, name)).tolist() == list(expected), name
    table = {"y": FRAME["y"], "a": FRAME["a"][::-1]}
    np.testing.assert_array_equal(jsm.formula("y ~ a", table).X, X[["a"]])


@pytest.mark.parametrize(
    ("y_index", "X_index", "message"),
    [
        ([2, 0, 1], [0, 1, 2], "labels of y in another order"),
        (list("aab"), list("aba"), "labels of y in another order"),
        (list("abc"), list("bcd"), "X has the index label 'd', which y lacks"),
    ],
)
def test_ambiguous_indexes_are_rejected(y_index, X_index, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.Data(pd.Series([1, 2, 3], y_index), pd.Series([4, 5, 6], X_index))


def test_default_index_is_matched_by_position_to_other_labels():
    data = jsm.Data(pd.Series([1, 2, 3], [7, 0, 1]), pd.Series([4, 5, 6]))
    assert data.X.ravel().tolist() == [4, 5, 6]


def test_response_among_the_columns_is_rejected():
    with pytest.raises(jsm.InputError, match="response 'y' is also a column of X"):
        jsm.fit(jsm.Regression(), jsm.Data(FRAME["y"], FRAME))


def test_labelled_normal_prior_is_aligned_to_the_columns():
    prior = priors.Normal(VALUES, VALUES[::-1] / 10)
    resolved = jsm.Regression(jsm.Normal(), prior).resolve(DATA).beta
    assert resolved.mean.tolist() == [1, 2, 3] and resolved.sd.tolist() == [0.1, 0.2, 0.3]
    classes = jsm.Data(FRAME["y"] > 0, X)
    assert convert_model(jsm.Binary(beta=prior), classes).beta.mean.tolist() == [1, 2, 3]


def test_every_labelled_hyperparameter_is_aligned():
    root = pd.DataFrame(np.diag(VALUES), VALUES.index, VALUES.index)
    beta, intercept = priors.MultivariateNormal(VALUES, root), priors.CentredNormal(0, 1, VALUES)
    model = convert_model(jsm.Regression(beta=beta, intercept=intercept))
    assert model.beta.mean.tolist() == model.intercept.at.tolist() == [1, 2, 3]
    assert np.diag(model.beta.precision_root.T @ model.beta.precision_root).tolist() == [1, 4, 9]
    horseshoe = priors.Horseshoe(exclude=["b", "a"], controls=priors.Normal(VALUES[["a", "b"]]))
    assert convert_model(jsm.Regression(beta=horseshoe)).beta.controls.mean.tolist() == [2, 1]
    series = jsm.Data(FRAME["y"], variance_X=X)
    model = convert_model(jsm.Volatility(gamma=priors.Normal(VALUES)), series)
    assert model.gamma.mean.tolist() == [1, 2, 3]
    initial = priors.Normal(pd.concat([VALUES, pd.Series({"level": 9.0})]))
    assert convert_model(jsm.Dynamic(initial=initial)).initial.mean.tolist() == [9, 1, 2, 3]


@pytest.mark.parametrize(
    ("mean", "data", "message"),
    [
        (VALUES.rename({"a": "A"}), DATA, "mean of the prior on beta lacks the label 'a'"),
        (pd.concat([VALUES, pd.Series({"const": 0})]), DATA, "has the label 'const'"),
        (pd.concat([VALUES, VALUES]), DATA, "a label repeats"),
        (VALUES, jsm.Data(DATA.y, DATA.X), "the columns have no names"),
    ],
)
def test_prior_labels_that_do_not_match_are_rejected(mean, data, message):
    with pytest.raises(jsm.InputError, match=message):
        convert_model(jsm.Regression(beta=priors.Normal(mean)), data)


@pytest.mark.parametrize("dtype", [bool, int, float, object, "boolean"])
def test_event_marks_the_other_rows_as_right_censored(dtype):
    died = pd.Series([True, False, True]).astype(dtype)
    assert jsm.Data([1, 2, 3], event=died).censoring.tolist() == [0, 1, 0]
    data = jsm.formula("log(t) ~ .", {"t": [3, 2, 1], "died": died}, event="died")
    assert data.censoring.tolist() == [0, 1, 0] and data.column_names == []


def test_event_option_is_passed_from_config_and_cli(tmp_path, command, monkeypatch):
    (path := tmp_path / "a.csv").write_text("t,died\n1,TRUE\n2,FALSE\n.,TRUE\n")
    content = {"data": "a.csv", "formula": "t ~ 1", "event": "died"}
    config = build_config(content | {"missing": ".", "drop_missing": True}, tmp_path)
    configs = [config]
    monkeypatch.setattr("jsm.cli.jobs.Job.run", lambda _, config: configs.append(config) or 0)
    command("fit", path, "t ~ 1", "--event", "died", "--missing", ".", "--drop-missing")
    assert [each.data.censoring.tolist() for each in configs] == [[0, 1], [0, 1]]


def test_traced_event_that_is_not_a_flag_is_invalid():
    is_valid = jax.jit(lambda event: jsm.Data(np.ones(2), event=event).is_valid)
    assert is_valid(np.array([0, 1])) and not is_valid(np.array([1, 2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censoring": [True, False]}, "censoring cannot be boolean.* give event"),
        ({"censoring": pd.Series([True, False], dtype=object)}, "censoring cannot be boolean"),
        ({"event": [1, 2]}, "event is 2 in row 2"),
        ({"event": [1, 0], "censoring": [0, 1]}, "either event or censoring"),
    ],
)
def test_ambiguous_censoring_is_rejected(options, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.Data([1, 2], **options)


def test_censored_response_rejects_a_decreasing_transform():
    with pytest.raises(jsm.InputError, match="increasing transform"):
        jsm.formula("I(1 / t) ~ 1", {"t": [1, 2], "died": [0, 1]}, event="died")
