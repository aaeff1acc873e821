"""Results keep the caller's labels, match dates, and write users' text as text."""

import io
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib import pyplot

import jsm
from formats.cases import get_fit_path
from jsm.results.horizons import build_future_rows
from results.saved_fits import load_fit, replace_dates

pytestmark = pytest.mark.usefixtures("brief_runs")

random = np.random.default_rng(0)
FRAME = pd.DataFrame(random.normal(size=(16, 2)), columns=["a", "b"]).assign(y=[0] * 8 + [1] * 8)
ROW_COUNT = len(load_fit("dynamic-normal").data.y)


def load_formula_fit(name, frame=FRAME, text="y ~ a + b", **options):
    fit = load_fit(name)
    return load_fit(name, data=fit.model.label_data(jsm.formula(text, frame, **options)), rows={})


@pytest.mark.parametrize(("name", "column"), [("regression-normal", "mean"), ("logit", 1)])
@pytest.mark.parametrize(
    "index",
    [range(16), range(16, 0, -1), list("ab") * 8, pd.MultiIndex.from_product([range(4)] * 2)],
    ids=["default", "reversed", "repeated", "multi"],
)
def test_predictions_have_the_index_of_the_frame(name, column, index):
    fit, frame = load_formula_fit(name), FRAME.set_axis(index)
    expected = fit.predict(FRAME.to_dict("list"))[column]
    assert list(expected.index) == list(range(1, 17))
    np.testing.assert_array_equal(frame.assign(f=fit.predict(frame)[column])["f"], expected)


def test_cli_predict_numbers_file_rows_for_a_fit_without_a_formula(command, tmp_path):
    FRAME[["a", "b"]].to_csv(tmp_path / "new.csv", index=False)
    _, output, _ = command("predict", get_fit_path("regression-normal"), tmp_path / "new.csv")
    assert [line.split()[0] for line in output.splitlines()[:3]] == ["row", "1", "2"]


@pytest.mark.parametrize(
    "index",
    [range(16), [*"abcdefghijklmno", None], pd.MultiIndex.from_product([range(4), list("abcd")])],
    ids=["default", "text", "multi"],
)
def test_results_for_the_fitted_rows_have_the_index_of_the_frame(index, tmp_path):
    frame = FRAME.assign(a=FRAME["a"].mask(FRAME.index == 3)).set_axis(index)
    load_formula_fit("regression-normal", frame, drop_missing=True).save(tmp_path / "fit.nc")
    fit, complete = jsm.load(tmp_path / "fit.nc"), frame.dropna()
    predicted = fit.predict()["mean"]
    assert predicted.index.equals(complete.index) and fit.loo().pointwise.index.equals(
        complete.index
    )
    residuals = complete.assign(r=fit.outliers()["residual"])["r"]
    np.testing.assert_allclose(residuals, complete["y"] - predicted)
    figure = fit.plot("outliers")
    assert sorted(figure.axes[0].collections[0].get_offsets()[:, 0]) == [1, 2, 3, *range(5, 17)]
    pyplot.close(figure)


def test_index_labels_of_any_class_are_saved_as_text(tmp_path):
    frame = FRAME.set_axis([uuid.UUID(int=i) for i in range(16)])
    fit = load_fit("regression-normal", data=jsm.Data(frame["y"], frame[["a", "b"]]))
    assert fit.predict().index.equals(frame.index)
    fit.save(tmp_path / "fit.nc", pointwise=False)
    assert list(jsm.load(tmp_path / "fit.nc").predict().index) == list(map(str, frame.index))


def test_compare_rejects_frames_from_which_different_rows_were_removed():
    with pytest.raises(jsm.InputError, match="different rows"):
        jsm.compare([load_formula_fit("logit", FRAME.drop(row)) for row in (1, 5)])


def test_compare_rejects_fits_that_dropped_different_rows():
    def load_without(row):
        frame = FRAME.assign(a=FRAME["a"].mask(FRAME.index == row))
        return load_formula_fit("logit", frame, drop_missing=True)

    assert len(jsm.compare([load_without(1), load_without(1)])) == 2
    with pytest.raises(jsm.InputError, match="different rows"):
        jsm.compare([load_without(1), load_without(5)])


def make_trading_days(count):
    return pd.bdate_range("2020-01-01", periods=count + 2).delete([5, 18])


DATES = {
    "days": lambda count: pd.date_range("2020-01-01", periods=count),
    "zoned hours": lambda count: pd.date_range("2020-03-25", None, count, "h", tz="Europe/Paris"),
    "quarters": lambda count: pd.period_range("2000Q1", periods=count, freq="Q"),
    "seconds": lambda count: pd.Index(1_700_000_000 + 3600 * np.arange(count), name="time"),
    "decimal years": lambda count: pd.Index((2000 + np.arange(count) / 12).round(3), name="year"),
    "durations": lambda count: pd.timedelta_range(0, periods=count, freq="h"),
    "trading days": make_trading_days,
}


@pytest.mark.parametrize("kind", DATES)
@pytest.mark.parametrize("argument", ["new", "observed"])
def test_forecast_accepts_only_the_next_dates(kind, argument):
    dates = DATES[kind](ROW_COUNT + 30)
    fit = replace_dates(load_fit("dynamic-normal"), dates[:ROW_COUNT])

    def forecast(steps):
        index = dates[ROW_COUNT - 1 + np.array(steps)]
        given = pd.Series(1.0, index) if argument == "observed" else jsm.Data([0, 0], dates=index)
        return fit.forecast(**{argument: given})

    table = forecast([1, 2])
    assert list(table.index) == list([1, 2] if argument == "new" else dates[ROW_COUNT:][:2])
    wrong_steps = [[20, 21], [1, 20], [0, 1], [2, 1]] + [[4, 5]] * (kind != "trading days")
    for steps in wrong_steps:
        with pytest.raises(jsm.InputError, match=r"next steps|oldest"):
            forecast(steps)


def test_forecast_matches_dates_across_types_or_names_the_mismatch():
    days = pd.date_range("2020-01-01", periods=ROW_COUNT + 2)
    timestamps, periods = (
        replace_dates(load_fit("dynamic-normal"), x[:-2]) for x in (days, days.to_period())
    )
    expected = timestamps.forecast(observed=[1.0, 2])["log_likelihood"].to_numpy()
    for fit, index in (
        (timestamps, days.to_period()),
        (periods, days),
        (periods, days.astype(str)),
    ):
        table = fit.forecast(observed=pd.Series([1.0, 2], index[-2:]))
        np.testing.assert_array_equal(table["log_likelihood"], expected)
        assert list(table["step"]) == [1, 2]
    with pytest.raises(jsm.InputError, match="time zone"):
        timestamps.forecast(observed=pd.Series([1.0, 2], days[-2:].tz_localize("UTC")))
    with pytest.raises(jsm.InputError, match="different labels"):
        timestamps.forecast(new=pd.DataFrame(index=[7, 8]), observed=pd.Series([1.0, 2], [8, 7]))


def test_tables_print_and_export_names_as_text():
    names = ["=1+1", "\x1b[31m"]
    X = FRAME[["a", "b"]].set_axis(names, axis=1)
    fit = load_fit("logit", data=jsm.Data(np.repeat(names, 8), X), rows={})
    summary = fit.summary()
    assert list(summary.index[1:]) == names
    tables = [summary, summary.round(2).T, summary.reset_index(), fit.summarize_modes()]
    tables += [fit.predict(X), fit.predict(X, 0.9), fit.marginal_effects()]
    for table in tables:
        with pd.option_context("display.max_columns", None):
            for text in (repr(table), str(table), table.to_csv()):
                assert "\x1b" not in text and "\\x1b[31m" in text
        assert "'=1+1" in table.to_csv() and "=1+1" not in table.to_csv().replace("'=1+1", "")
        table.to_excel(file := io.BytesIO())
        cells = [cell for row in openpyxl.load_workbook(file).active for cell in row]
        assert "'=1+1" in [cell.value for cell in cells]
        assert not [cell for cell in cells if cell.data_type == "f"]
    restored = pd.read_csv(io.StringIO(summary.to_csv(columns=["mean"])))
    np.testing.assert_allclose(restored["mean"], summary["mean"])


def test_forecast_rejects_a_skipped_trading_day_that_would_shift_the_season():
    days = pd.bdate_range("2022-01-03", periods=45)
    fitted = jsm.Data(np.zeros(40), dates=days[:41].delete(17))
    observed = pd.Series([1.0, 2.0], days[[41, 43]])
    assert build_future_rows(fitted, None, None, None, observed).y.tolist() == [1, 2]
    with pytest.raises(jsm.InputError, match=f"they skip {days[42]}"):
        build_future_rows(fitted, 5, None, None, observed)
    observed.index = days[41:43]
    assert build_future_rows(fitted, 5, None, None, observed).y.tolist() == [1, 2]


def test_forecast_rejects_new_rows_with_decreasing_undeclared_dates():
    table = pd.DataFrame({"day": pd.date_range("2022", periods=9), "y": 1.0, "x": range(9)})
    fitted = jsm.formula("y ~ x", table[:6])
    assert build_future_rows(fitted, None, None, table[6:], None).X.ravel().tolist() == [6, 7, 8]
    with pytest.raises(jsm.InputError, match="from the newest to the oldest"):
        build_future_rows(fitted, None, None, table[6:][::-1], None)
