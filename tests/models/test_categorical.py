"""Hard inputs, labels, predictions and rejections of the categorical models."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

import jsm
import references
from jsm import priors
from jsm.common.arrays import cast_floats
from jsm.results.contrasts import contrasts
from variants import DTYPES, alternating

pytestmark = pytest.mark.usefixtures("brief_runs")

FLAT, PROBIT = priors.Flat(), jsm.Normal()
X6 = np.array([-3.0, -2, -1, 1, 2, 3])


def grid_means(log_density, intercepts, slopes):
    a, b = np.meshgrid(intercepts, slopes)
    mass = log_density(a[..., None], b[..., None])
    mass = np.exp(mass - mass.max())
    return {"intercept": np.average(a, weights=mass), "beta": np.average(b, weights=mass)}


def default_log_prior(model, a, b):
    level = (a + b * model.intercept.at) / model.intercept.sd
    return -(level**2 + (b * model.beta.precision_root[0]) ** 2)[..., 0] / 2


def test_separation_is_reported_and_the_posterior_is_right(dtype):
    fit = jsm.fit(jsm.Binary(), jsm.Data(X6 > 0, X6), dtype=dtype, ess=4000)
    assert "separated, mainly by column 'beta[0]'" in fit.notes[0]

    def log_density(a, b):
        likelihood = special.log_expit(np.sign(X6) * (a + b * X6)).sum(axis=-1)
        return likelihood + default_log_prior(fit.model, a, b)

    grid = np.linspace(-20, 20, 401), np.linspace(-2, 15, 401)
    references.assert_means(fit.draws, grid_means(log_density, *grid))


def test_every_coding_of_two_classes_gives_one_fit_that_names_the_event():
    event = np.array([0, 1, 0, 1, 1, 1])
    codings = {
        "'yes', not 'no'": np.array(["no", "yes"])[event],
        "True, not False": event == 1,
        "2, not 1": event + 1,
        "'case', not 'control'": pd.Categorical.from_codes(event, ["control", "case"]),
    }
    plain = jsm.fit(jsm.Binary(), jsm.Data(event, X6))
    for text, y in codings.items():
        for data in (jsm.Data(y, X6), jsm.formula("y ~ x", {"y": y, "x": X6})):
            fit = jsm.fit(jsm.Binary(), data)
            np.testing.assert_array_equal(fit.draws["beta"], plain.draws["beta"])
            assert f"y is {text}, in 4 of 6 rows" in repr(fit)


@alternating(dtype=DTYPES[::-1])
def test_ten_events_in_ten_thousand_rows_converge(dtype):
    r = np.random.default_rng(0)
    X = r.normal(size=(10_000, 4))
    X[:, 3] = X[:, 3] > 1.5  # a group with no events
    y = np.argsort(np.argsort(X[:, 0] + r.logistic(size=10_000) - 99 * X[:, 3])) >= 9990
    fit = jsm.fit(jsm.Binary(), jsm.Data(y, X), dtype=dtype)
    assert fit.converged and fit.draws["intercept"].shape[1] <= 16_000
    assert 7 < fit.predict()[True].sum() < 13 and "'beta[3]'" in fit.notes[0]


@pytest.mark.usefixtures("long_run")
def test_mislabelled_row_with_a_huge_covariate_matches_quadrature(dtype):
    r = np.random.default_rng(0)
    x = np.append(r.normal(size=40), 1e4)
    y = np.append(x[:-1] + r.normal(size=40) > 0, False)
    fit = jsm.fit(jsm.Binary(PROBIT), jsm.Data(y, x), dtype=dtype, ess=4000, keep="utilities")
    assert np.all((fit.draws["utilities"][:, :1000] > 0) == y)

    def log_density(a, b):
        likelihood = special.log_ndtr((2 * y - 1) * (a + b * x)).sum(axis=-1)
        return likelihood + default_log_prior(fit.model, a, b)

    grid = np.linspace(-1.5, 1.5, 101), np.linspace(-1, 0.001, 4001)
    references.assert_means(fit.draws, grid_means(log_density, *grid))


def test_binomial_counts_offsets_and_a_free_nu_match_quadrature():
    successes, trials = np.array([3, 0, 90, 41, 2990]), np.array([400, 0, 300, 50, 3000])
    offset, nus = np.array([-3.5, np.nan, -0.8, 0.7, 5]), [1.0, 2, 3, 4, 6, 10]
    model = jsm.Binary(jsm.StudentT(priors.Grid(nus)), intercept=priors.Normal(0, 2))
    fit = jsm.fit(model, jsm.Data(successes, trials=trials, offset=offset), ess=4000)
    a, nu = np.meshgrid(np.linspace(-1, 1.5, 201), nus)
    chances = stats.t.cdf(a[..., None] + np.nan_to_num(offset), nu[..., None])
    mass = stats.binom.pmf(successes, trials, chances).prod(axis=-1) * stats.norm.pdf(a, 0, 2)
    exact = {"intercept": np.average(a, weights=mass), "nu": np.average(nu, weights=mass)}
    references.assert_means(fit.draws, exact)
    assert len(fit.outliers()) == 4 and "3,124 of 3,750 trials" in repr(fit)


def survey(n=300):
    r = np.random.default_rng(0)
    table = pd.DataFrame({"x": r.exponential(size=n), "group": r.choice(list("abc"), n)})
    utility = np.log(table["x"]) + (table["group"] == "b") + r.logistic(size=n)
    return table.assign(y=np.array([1, 2, 4, 5])[np.digitize(utility, [-1.5, 0, 1.5])])


def test_unobserved_level_predictions_and_effects():
    table = survey()
    fit = jsm.fit(jsm.Ordinal(), jsm.formula("y ~ log(x) + group", table, classes=[1, 2, 3, 4, 5]))
    assert fit.draws["cutpoints"].shape[2] == 4 and np.all(np.diff(fit.draws["cutpoints"]) > 0)
    assert "cutpoints[3|4]" in fit.summary().index and "No row has class 3" in fit.notes[0]

    def chances(x, group):
        design = np.column_stack(np.broadcast_arrays(np.log(x), group == "b", group == "c"))
        eta = fit.draws["beta"].reshape(-1, 3) @ design.T
        below = special.expit(fit.draws["cutpoints"].reshape(-1, 1, 4) - eta[..., None])
        return np.diff(below, prepend=0, append=1)

    found = fit.predict({"group": ["c"], "x": [2]}, interval=0.8)
    assert list(found["mean"].columns) == [1, 2, 3, 4, 5] and found["mean"].loc[1, 3] < 0.02
    np.testing.assert_allclose(found["mean"], chances([2], "c").mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(found["upper"], np.quantile(chances([2], "c"), 0.9, 0), atol=4e-3)

    effects, (x, group) = fit.marginal_effects(), table[["x", "group"]].to_numpy().T
    x = x.astype(float)
    expected = {
        "x": (chances(x * 1.0001, group) - chances(x, group)) / (1e-4 * x[:, None]),
        "group: c vs a": chances(x, "c") - chances(x, "a"),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(effects.loc[name, "mean"], values.mean(axis=(0, 1)), atol=3e-3)
        lower = np.quantile(values.mean(axis=1), 0.05, axis=0)
        np.testing.assert_allclose(effects.loc[name, "lower"], lower, atol=0.01)

    for new, message in (
        ({"group": ["a", "d"], "x": [1, 1]}, "'group' has the level 'd'"),
        ({"group": ["a"]}, "lack the column 'x'"),
        ({"group": ["a"], "x": [0]}, "'log.x.' is missing or infinite in row 1"),
        ({"group": [None], "x": [1]}, "'group' is missing"),
    ):
        with pytest.raises(jsm.InputError, match=message):
            fit.predict(new)


@pytest.mark.usefixtures("long_run")
def test_shrunk_multinomial_probit_carries_labels_and_recovers_its_probabilities():
    r = np.random.default_rng(0)
    X = pd.DataFrame(r.normal(size=(300, 4)), columns=list("abcd"))
    eta = np.column_stack([0 * X["a"], X["a"], 0.5 - X["b"]])
    y = np.array(["bus", "car", "train"])[np.argmax(eta + r.normal(size=eta.shape), axis=1)]
    fit = jsm.fit(jsm.Multinomial(PROBIT, priors.Horseshoe()), jsm.Data(y, X), ess=400)
    table = fit.summary()
    assert fit.draws["beta"].shape[2:] == (4, 2) and "tau[train]" in table.index
    assert table.loc["b[train]", "shrinkage"] < 0.05 < 0.3 < table.loc["d[car]", "shrinkage"]
    assert abs(table.loc["a[car]", "mean"] - 1) < 4 * table.loc["a[car]", "sd"]
    means = fit.draws["intercept"] + np.einsum("cdpk,p->cdk", fit.draws["beta"], X.iloc[0])
    utilities = np.pad(means.reshape(-1, 2), ((0, 0), (1, 0)))
    chosen = np.argmax(utilities + r.normal(size=(200, *utilities.shape)), axis=-1)
    found = fit.predict(X.iloc[:1, ::-1])
    assert list(found.columns) == ["bus", "car", "train"]
    np.testing.assert_allclose(found.iloc[0], np.bincount(chosen.ravel()) / chosen.size, atol=5e-3)


def test_year_and_its_square_give_the_centred_posterior_and_bad_traced_data_give_nan():
    r = np.random.default_rng(0)
    t = np.arange(620) % 6 - 2.0
    y = 1.0 * (0.3 * t**2 - 1.5 + r.logistic(size=620) > 0)
    designs = [np.column_stack([each, each**2]) for each in (t, t + 2017, t)]
    batch = [jsm.Data(y + (i == 2), X) for i, X in enumerate(designs)]
    with jax.enable_x64(False):
        run = jax.vmap(lambda data: jsm.sample(jax.random.key(0), jsm.Binary(), data, draws=2000))
        centred, raw, bad = np.asarray(run(jax.tree.map(lambda *x: np.stack(x), *batch))["beta"])
    assert abs(raw[..., 1].mean() - centred[..., 1].mean()) < 0.1 * centred[..., 1].std()
    assert abs(centred[..., 1].mean() - 0.3) < 3 * centred[..., 1].std() and np.isnan(bad).all()


def awkward(name):
    r = np.random.default_rng(0)
    if name == "dose":
        dose = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300])
        return jsm.Data([6, 7, 9, 19, 46, 50, 50, 50, 50], dose, trials=np.full(9, 50))
    year, dummy = r.integers(2000, 2020, 2000), r.uniform(size=2000) < INTERACTIONS.get(name, 0.5)
    eta = 0.2 * (year - 2010) * (dummy - 0.5) + r.logistic(size=2000)
    if name == "offset":
        return jsm.Data(eta > 0, year, offset=np.full(2000, 300.0))
    return jsm.Data(eta > 0, np.column_stack([year, dummy, year * dummy]))


INTERACTIONS = {"rare": 0.04, "common": 0.6, "nearly all": 0.95}


@pytest.mark.parametrize("name", ["dose", "offset", *INTERACTIONS])
def test_default_prior_does_not_move_what_the_data_determine(name):
    data = awkward(name).cast()
    model, trials = jsm.Binary().resolve(data), 1 if data.trials is None else data.trials
    counts = np.column_stack([data.y, trials - data.y])
    mle = GLM(counts, data.design, Binomial(), offset=data.offset).fit()
    level = np.append(1, model.intercept.at) / model.intercept.sd
    root = np.vstack([level, np.pad(model.beta.precision_root, ((0, 0), (1, 0)))])
    pull = mle.cov_params() @ root.T @ (root @ mle.params)
    assert np.all(np.abs(pull) < 0.2 * mle.bse)


def test_effects_of_steps_and_infinite_slopes():
    r = np.random.default_rng(0)
    table = {"y": np.arange(900) % 2, "z": r.uniform(0, 20, 900), "c": r.poisson(3, 900)}
    data = jsm.formula("y ~ floor(z) + sqrt(c) + I(k == 1)", table | {"k": np.arange(900) % 3})
    slopes = {
        each.name: np.mean((each.high - each.low).sum(axis=1) / each.widths)
        for each in contrasts(data.cast())
    }
    assert slopes.pop("z") == pytest.approx(19 / 20, abs=0.05)  # 19 steps in a range of 20
    assert 0.25 < slopes.pop("c") < 0.35
    assert slopes == {"k: 1 vs 0": 1, "k: 2 vs 0": 0}


def test_concrete_response_accepts_traced_mask():
    def run(mask):
        _, data = jsm.Binary().convert(jsm.Data(1 + (X6 > 0), X6, mask=mask), float, jax.numpy)
        return data.class_counts

    assert jax.jit(run)(X6 < 3).tolist() == [3, 2]
    assert jsm.Data(["a", "b", "pad"], mask=[1, 1, 0]).class_labels == ["a", "b"]


LINKS = [
    *(jsm.Cauchy(), jsm.Laplace(), jsm.Contaminated(), jsm.Stable(), jsm.AsymmetricLaplace()),
    jsm.NormalInverseGaussian(skew=0.0),
]
PRIORS = [priors.Lasso(), priors.Ridge(), FLAT, priors.Shrink(jsm.StudentT()), None, None]


@pytest.mark.parametrize("i", range(len(LINKS)))
def test_links_and_priors_combine(i):
    r, kind = np.random.default_rng(0), (jsm.Binary, jsm.Ordinal)[i % 2]
    data = jsm.Data(np.arange(12) % (2 + i % 2), r.normal(size=(12, 20 if i == 1 else 2)), i > 0)
    model, data = kind(LINKS[i], PRIORS[i]).convert(data, np.float64, np)

    def one_draw(key, model, data):
        sampler = model.bind(data)
        state = sampler.sweep(key, sampler.init(key, 0))
        return sampler.convert_draw_to_state(
            key, draw := sampler.convert_state_to_draw(key, state, ("utilities",))
        ), draw

    with jax.enable_x64(False):
        arguments = jax.random.key(0), *cast_floats((model, data), np.float32, np)
        _, shapes = jax.eval_shape(one_draw, *arguments)
    assert shapes["beta"].shape == data.X.shape[1:] and set(LINKS[i].priors) < set(shapes)


def test_declared_orders_are_kept():
    words, order = ["high", "low", "mid", "low"], ["low", "mid", "high"]
    for y in (pd.Categorical(words, order, ordered=True), pl.Series(words, dtype=pl.Enum(order))):
        frame = (pl.DataFrame if isinstance(y, pl.Series) else pd.DataFrame)({"y": y})
        tables = [jsm.formula("y ~ 1", table) for table in (frame, {"y": y})]
        for data in (jsm.Data(y), jsm.Data(frame), jsm.Data(words, classes=order), *tables):
            assert list(data.y) == [2, 0, 1, 0] and data.class_labels == order
            assert jsm.Ordinal().resolve(data).cutpoints.sd > 0


def test_flat_prior_is_allowed_where_the_classes_overlap():
    table = survey()
    assert jsm.Ordinal(jsm.StudentT(4), FLAT, FLAT).resolve(jsm.formula("y ~ x + group", table))
    assert jsm.Multinomial(beta=FLAT, intercept=FLAT).resolve(jsm.formula("y ~ x", table))


def test_traced_separation_under_a_flat_prior_gives_nan(dtype):
    r = np.random.default_rng(0)
    X = np.column_stack([r.normal(size=5000), np.arange(5000) < 100])
    y = X[:, 0] + r.logistic(size=5000) > 0
    responses = np.array([y, X[:, 0] > 0, y & (X[:, 1] == 0)], dtype)

    def nan_if_invalid(y):
        model = jsm.Binary(beta=FLAT, intercept=FLAT)
        model, data = model.convert(jsm.Data(y, X), dtype, jax.numpy)
        return model.bind(data).nan_if_invalid

    assert np.isnan(jax.jit(jax.vmap(nan_if_invalid))(responses)).tolist() == [False, True, True]


SEPARATED, COUNTS = jsm.Data(X6 > 0, X6), {"trials": [2, 2, 2]}


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (jsm.Binary(beta=FLAT), SEPARATED, "does not exist: the classes are separated"),
        (jsm.Binary(beta=FLAT, intercept=FLAT), SEPARATED, "separated, mainly by column 'beta.0.'"),
        (jsm.Binary(beta=FLAT, intercept=FLAT), ([0, 1, 0, 1, 1], [0, 0, 0, 1, 1]), "separated"),
        (jsm.Ordinal(beta=FLAT, cutpoints=FLAT), ([0, 0, 1, 1, 2, 2], X6), "separated"),
        (jsm.Multinomial(beta=FLAT, intercept=FLAT), ([0, 1, 0, 1, 2, 2], X6), "separated"),
        (jsm.Binary(jsm.Cauchy(), FLAT, FLAT), ([0, 0, 1, 0, 1, 1], X6), "overlap too little"),
        (jsm.Binary(intercept=FLAT), ([0, 0, 0],), "no row has class 1"),
        (jsm.Binary(beta=FLAT), ([0, 1, 0], [2, 2, 2]), "is constant"),
        (jsm.Binary(), ([0, 1, 2],), "3 classes .0, 1, 2."),
        (jsm.Binary(), (["a", "a"],), "only one class"),
        (jsm.Binary(), (["a", None, "b"],), "missing or infinite in row 2"),
        (jsm.Binary(), ([0, np.nan, 1],), "missing or infinite in row 2"),
        (jsm.Binary(), jsm.Data([0, 3, 1], **COUNTS), "whole number .* in row 2"),
        (jsm.Binary(), jsm.Data([0, 0.5, 1], **COUNTS), "whole number .* in row 2"),
        (jsm.Binary(), jsm.Data([0, 1], weights=[1, 2]), "takes no weights"),
        (jsm.Binary(beta=priors.Ridge()), jsm.Data([0, 1], [1, 2], trials=[9, 1001]), "limit"),
        (jsm.Ordinal(), (["low", "high", "mid"],), "order of 'y' is unknown"),
        (jsm.Ordinal(), jsm.Data([1, 2, 3], classes=3), "from 0 to 2 in row 3"),
        (jsm.Ordinal(), (np.arange(200.0),), "200 classes"),
        (jsm.Multinomial(), jsm.Data([0, 1, 2], offset=[1, 1, 1]), "takes no offset"),
        (jsm.Regression(), (["a", "b"],), "holds classes"),
        (jsm.Regression(), jsm.Data([0, 1, 1], **COUNTS), "takes no trials"),
    ],
)
def test_rejected_data(model, data, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.fit(model, data if isinstance(data, jsm.Data) else jsm.Data(*data))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jsm.Binary("probit"), "link must be a family"),
        (lambda: jsm.Binary(jsm.AsymmetricLaplace(0.2)), "must be symmetric"),
        (lambda: jsm.Binary(scheme="holmes"), "did you mean 'holmes_held'"),
        (lambda: jsm.Binary(PROBIT, scheme="polya_gamma"), "only for the Logistic"),
        (lambda: jsm.Multinomial(jsm.Cauchy()), "Logistic or Normal"),
        (lambda: jsm.Ordinal(cutpoints=priors.Ridge()), "prior on cutpoints"),
        (lambda: jsm.Data(["Yes", "yes", "no"]), "both 'Yes' and 'yes'"),
        (lambda: jsm.Data(["a", "c"], classes=["a", "b"]), "value 'c', not among 'a', 'b'"),
        (lambda: jsm.Data([0, 1], classes=[0, 0]), "no repeats"),
    ],
)
def test_rejected_arguments(attempt, message):
    with pytest.raises(jsm.InputError, match=message):
        attempt()
