"""Posteriors with several modes, under default settings, against quadrature."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from scipy import special, stats

import jsm
from bench.modes import simulate_data
from jsm import priors
from jsm.models.regression.binding import bind_dense
from jsm.models.regression.sampler import RegressionSampler
from variants import mostly_exhaustive

SEEDS = range(10)
FIRST_OF_FOUR_SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (1, 2, 3))]
LOCATION_MODEL = jsm.Regression(jsm.StudentT(2.0), sigma2=1.0)


def build_leverage_cluster(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=100)
    y = 2 * x + 0.1 * random.normal(size=100)
    x[:20], y[:20] = 4 + 0.2 * random.normal(size=20), -5 + 0.1 * random.normal(size=20)
    return jsm.Data(y, x[:, None]), 2.0, 0.05


def build_cluster_in_ten_columns(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(500, 10))
    y = X.sum(axis=1) + 0.5 * random.normal(size=500)
    X[:75], y[:75] = 2 + 0.3 * random.normal(size=(75, 10)), -10 + 0.5 * random.normal(size=75)
    return jsm.Data(y, X), 1.0, 0.12


def build_crossing_lines(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=100)
    y = np.where(np.arange(100) < 55, 2, -1) * x + 0.02 * random.normal(size=100)
    return jsm.Data(y, x[:, None]), 2.0, 0.1


CONTAMINATED = {
    "cluster": build_leverage_cluster,
    "ten-columns": build_cluster_in_ten_columns,
    "crossing-lines": build_crossing_lines,
}


def build_two_clusters(seed):
    random, spaced = np.random.default_rng(seed), np.linspace(-1, 1, 8)
    return jsm.Data(np.r_[spaced, 70 + 1.3 * spaced] + 0.1 * random.normal(size=16))


def build_misclassified_rows(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=100)
    y = 4 * x + random.logistic(size=100) > 0
    x[:3], y[:3] = 100 + random.normal(size=3), False
    return jsm.Data(1.0 * y, x[:, None])


def integrate_location_share(y, threshold):
    """P(location > threshold), under a flat prior and t errors with nu 2 and unit scale."""
    grid = np.linspace(y.min() - 60, y.max() + 60, 40_001)
    return special.softmax(stats.t.logpdf(y - grid[:, None], 2).sum(axis=1))[grid > threshold].sum()


def assert_share_matches(indicators, expected):
    """Within four Monte Carlo errors, at an effective sample size of at least 400."""
    size = np.nan_to_num(jsm.diagnose({"x": indicators}).ess_bulk["x"], nan=indicators.size)
    assert size > 400
    assert abs(indicators.mean() - expected) < 4 * np.sqrt(expected * (1 - expected) / size) + 1e-3


@mostly_exhaustive(CONTAMINATED, "cluster", "crossing-lines")
def test_fit_finds_the_dominant_mode(name):
    for seed in SEEDS:
        data, slope, tolerance = CONTAMINATED[name](seed)
        fit = jsm.fit(jsm.Regression(), data, seed=seed)
        assert fit.converged and "modes" not in repr(fit)
        np.testing.assert_allclose(fit.draws["beta"].mean(axis=(0, 1)), slope, atol=tolerance)


@mostly_exhaustive(CONTAMINATED, "cluster", "crossing-lines")
def test_sample_and_em_find_the_dominant_mode_in_float32(name):
    with jax.enable_x64(False):
        for seed in SEEDS:
            data, slope, tolerance = CONTAMINATED[name](seed)
            draws = jsm.sample(jax.random.key(seed), jsm.Regression(), data)
            estimate = jsm.em(jsm.Regression(), data)
            assert estimate.converged
            for found in (draws["beta"].mean(axis=(0, 1)), estimate.params["beta"]):
                np.testing.assert_allclose(found, slope, atol=tolerance)


@pytest.mark.exhaustive
def test_search_runs_inside_jit_and_vmap():
    datas = jsm.stack([build_leverage_cluster(seed)[0] for seed in SEEDS])

    def estimate_slopes(key, data):
        state, _ = jsm.warmup(key, jsm.Regression(), data)
        return state.position["beta"], jsm.em(jsm.Regression(), data).params["beta"]

    slopes = jax.jit(jax.vmap(estimate_slopes))(jax.random.split(jax.random.key(0), 10), datas)
    np.testing.assert_allclose(slopes, 2, atol=0.1)


@pytest.mark.parametrize("kind", ["vertical", "leverage", "plane"])
@pytest.mark.parametrize("shape", [(100, 10), (1000, 50), (20_000, 5)])
def test_search_finds_the_clean_fit_without_compiling(shape, kind, compilations):
    X, y, _ = simulate_data(0, *shape, 0.15, kind)
    model, data = jsm.Regression().convert(jsm.Data(y, X), float, np)
    sampler = bind_dense(model, data, sampling=False)
    coefficients, _, count = sampler.starts.candidates
    whitening = sampler.posterior.predictor.dense.whitening
    slopes = (whitening.origin + coefficients[:count] @ whitening.basis.T)[:, 1:]
    assert np.abs(slopes - 1).max(axis=1).min() < 0.3 and compilations() == 0


@pytest.mark.parametrize("errors", [jsm.StudentT(), jsm.Cauchy(), jsm.Laplace(), jsm.Normal()])
def test_clean_data_compile_no_jumps(errors, compilations):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        X = np.column_stack([random.normal(size=(300, 3)), np.eye(4)[np.arange(300) % 4, 1:]])
        data = jsm.Data(X.sum(axis=1) + random.standard_t(4, 300), X)
        model, data = jsm.Regression(errors).convert(data, float, np)
        sampler = model.bind(data)
        assert sampler.modes is sampler.levels is sampler.starts.candidates is None
    assert compilations() == 0


def test_two_clusters_get_their_shares_by_quadrature():
    for seed in SEEDS:
        data = build_two_clusters(seed)
        fit, expected = (
            jsm.fit(LOCATION_MODEL, data, seed=seed),
            integrate_location_share(data.y, 35),
        )
        assert fit.converged and 0.1 < expected < 0.4
        assert_share_matches(fit.draws["intercept"] > 35, expected)
    table = fit.summarize_modes()
    assert abs(table.loc[2, "share"] - expected) < 4 * table.loc[2, "mcse_share"] < 0.05
    np.testing.assert_allclose(table["intercept"], [0, 70], atol=0.3)
    assert table["downweighted_rows"].tolist() == [list(range(9, 17)), list(range(1, 9))]
    assert repr(fit).startswith("Note: The posterior has 2 modes, with") and "mode" not in fit.rows


@pytest.mark.parametrize(("chains", "message"), [(1, "no chain reached a mode"), (4, "R-hat")])
def test_chains_that_cannot_cross_are_not_converged(chains, message, monkeypatch):
    monkeypatch.setattr(RegressionSampler, "can_jump", False)
    model = dataclasses.replace(LOCATION_MODEL, intercept=priors.Flat())  # compiled afresh
    data = jsm.Data(build_two_clusters(0).y, mask=np.ones(16, bool))
    with pytest.warns(jsm.ConvergenceWarning, match=message):
        fit = jsm.fit(model, data, chains=chains, draws=1000)
    assert not fit.converged
    if chains > 1:
        assert fit.summarize_modes()["share"].isna().all() and "separate modes" in repr(fit)


def test_dummy_of_two_discordant_rows_has_both_modes():
    for seed in SEEDS:
        y, x = np.random.default_rng(seed).normal(size=100), 1.0 * (np.arange(100) < 2)
        y[:2] = 0, 50
        fit = jsm.fit(jsm.Regression(), jsm.Data(y, x[:, None]), seed=seed)
        assert fit.converged
        # By symmetry, the level's fitted value is as likely to be above 25 as below.
        assert_share_matches(fit.draws["intercept"] + fit.draws["beta"][..., 0] > 25, 0.5)


def test_each_of_many_discordant_levels_gets_its_share():
    """With flat priors the levels' means are independent. The reference level is discordant too."""
    random = np.random.default_rng(0)
    groups = [
        [0, 40],
        [5, 5.5, -30, -32],
        [0, 1, 2, 60, 60.5, 61],
        *([k, 3 * k + 20] for k in range(5)),
    ]
    groups = [np.array(each, float) for each in groups] + [random.normal(size=40)]
    codes = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    model = dataclasses.replace(LOCATION_MODEL, beta=priors.Flat(), intercept=priors.Flat())
    data = jsm.Data(np.concatenate(groups), np.eye(len(groups))[codes, 1:])
    fit = jsm.fit(model, data, draws=4000)
    means = fit.draws["intercept"][..., None] + np.pad(fit.draws["beta"], ((0, 0), (0, 0), (1, 0)))
    assert fit.converged
    for level, y in enumerate(groups[:-1]):
        assert_share_matches(means[..., level] > y.mean(), integrate_location_share(y, y.mean()))


def integrate_steep_share(model, data, log_cdf):
    """P(slope > 0.3) on a grid, under the resolved priors."""
    slopes = np.r_[np.arange(-0.3, 0.3, 0.002), np.arange(0.31, 10, 0.02)][:, None]
    intercepts, signs = np.linspace(-3, 3, 61), 2 * data.y - 1
    log_density = log_cdf(signs * (intercepts[:, None] + slopes[..., None] * data.X[:, 0])).sum(-1)
    log_density += stats.norm.logpdf(slopes * model.beta.precision_root[0, 0])
    log_density += stats.norm.logpdf(
        intercepts + slopes * model.intercept.at, 0, model.intercept.sd
    )
    masses = special.softmax(log_density + np.log(np.where(slopes > 0.3, 0.02, 0.002)))
    return masses[slopes[:, 0] > 0.3].sum()


def test_robit_weighs_the_mode_that_ignores_remote_rows():
    shares = []
    for seed in SEEDS:
        data = build_misclassified_rows(seed)
        fit = jsm.fit(jsm.Binary(jsm.StudentT(2.0)), data, seed=seed)
        shares.append(
            integrate_steep_share(
                fit.model, data, lambda x: np.log((1 + x / np.sqrt(2 + x * x)) / 2)
            )
        )
        assert fit.converged
        assert_share_matches(fit.draws["beta"][..., 0] > 0.3, shares[-1])
    assert np.median(shares) > 0.99 and min(shares) < 0.5
    assert fit.summarize_modes().loc[1, "downweighted_rows"] == [1, 2, 3]


OTHER_FAMILIES = {
    "contaminated": jsm.Contaminated(),
    "slash": jsm.Slash(),
    "skew-t": jsm.HyperbolicSkewT(),
    "stable": jsm.Stable(),
}


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")  # the shapes of some mix slowly
@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_other_families_find_the_dominant_mode(name):
    data, slope, tolerance = build_leverage_cluster(0)
    fit = jsm.fit(jsm.Regression(OTHER_FAMILIES[name]), data, draws=1000)
    assert fit.draws["beta"].mean() == pytest.approx(slope, abs=tolerance)


@pytest.mark.exhaustive
def test_censored_regression_finds_the_dominant_mode():
    data, slope, tolerance = build_leverage_cluster(0)
    censored = jsm.Data(np.minimum(data.y, 2), data.X, censoring=1 * (data.y > 2))
    fit = jsm.fit(jsm.Regression(), censored)
    assert fit.converged and fit.draws["beta"].mean() == pytest.approx(slope, abs=tolerance)


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", [jsm.Binary(jsm.Slash(1.0)), jsm.Ordinal(jsm.StudentT())])
def test_other_categorical_models_find_the_dominant_mode(model):
    data = build_misclassified_rows(0)
    if isinstance(model, jsm.Ordinal):
        data = jsm.Data(data.y + (data.X[:, 0] > -1), data.X)
    fit = jsm.fit(model, data)
    assert fit.converged and np.median(fit.draws["beta"]) > 1.5


@mostly_exhaustive(["lasso", "horseshoe"], "lasso")
def test_shrinkage_with_heavy_tails_finds_the_dominant_mode(name):
    prior = priors.Lasso() if name == "lasso" else priors.Horseshoe()
    for seed in range(3):
        data, slope, tolerance = build_cluster_in_ten_columns(seed)
        fit = jsm.fit(jsm.Regression(beta=prior), data, seed=seed)
        assert fit.converged
        np.testing.assert_allclose(fit.draws["beta"].mean(axis=(0, 1)), slope, atol=tolerance)


@pytest.mark.exhaustive
def test_lasso_mode_and_shrunk_robit_ignore_remote_outliers():
    data, slope, tolerance = build_cluster_in_ten_columns(0)
    model = jsm.Regression(beta=priors.Lasso(penalty=1.0))
    np.testing.assert_allclose(
        jsm.em(model, data, posterior=True).params["beta"], slope, atol=tolerance
    )
    draws = jsm.sample(jax.random.key(0), model, data)
    np.testing.assert_allclose(draws["beta"].mean(axis=(0, 1)), slope, atol=tolerance)
    fit = jsm.fit(jsm.Binary(jsm.Cauchy(), priors.Horseshoe()), build_misclassified_rows(1))
    assert fit.converged and np.median(fit.draws["beta"]) > 1.5


CODINGS = {
    "interaction": lambda level: np.column_stack([level % 2, level // 2, level == 3]),
    "sum": lambda level: np.eye(4)[level, 1:] - (level == 0)[:, None],
    "polynomial": lambda level: np.vander(level, 4)[:, :3],
    "scattered": lambda level: np.column_stack(
        [level == 1, np.arange(len(level)) % 2, level == 2, level == 3]
    ),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_discordant_level_in_tall_data_is_found_under_any_coding(coding):
    random = np.random.default_rng(0)
    level, y = random.integers(1, 4, 3000), random.normal(size=3000)
    level[[1234, 2345]], y[[1234, 2345]] = 0, [0, 50]
    X = np.column_stack([CODINGS[coding](level), random.normal(size=3000)])
    model, data = jsm.Regression().convert(jsm.Data(y, X), float, np)
    sampler = bind_dense(model, data)
    directions, shifts, count = sampler.levels
    effects = (
        shifts[0, 0]
        * directions[0]
        @ sampler.posterior.predictor.dense.regression.columns
        * sampler.posterior.scales.unit
    )
    assert count == 1 and np.flatnonzero(np.abs(effects) > 0.01).tolist() == [1234, 2345]
    assert np.abs(effects).max() > 24


def build_tall_data(seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(2000, 3)), random.standard_t(3, 2000), random.choice(2000, 3, False)


@pytest.mark.parametrize("seed", FIRST_OF_FOUR_SEEDS)
def test_each_row_of_a_level_with_its_own_slope_can_be_the_outlier(seed):
    X, y, rows = build_tall_data(seed)
    X[:, 0], X[rows] = 0, [[1, 0, -1], [1, 0, 0], [1, 0, 1]]
    X[:, 1], y[rows] = X[:, 0] * X[:, 2], [0, 50, 0]
    fit = jsm.fit(
        jsm.Regression(jsm.StudentT(3.0), priors.Normal(0, 1e6)), jsm.Data(y, X), seed=seed
    )
    assert fit.converged
    # An end row is twice as far out, which costs 2^-4, and leaves twice the volume.
    assert_share_matches(fit.draws["beta"][..., 1] > 25, 0.1)
    assert_share_matches(fit.draws["beta"][..., 1] < -25, 0.1)


@pytest.mark.parametrize("seed", FIRST_OF_FOUR_SEEDS)
def test_remote_rows_are_fitted_or_ignored_separately(seed):
    """The other rows contradict the first remote row by 40 deviations, and the second by 7."""
    X, y, rows = build_tall_data(seed)
    y += X @ [1, 7 / np.sqrt(2000), 0]
    X[rows[:2], [0, 1]] = 1e6
    fit = jsm.fit(
        jsm.Regression(jsm.StudentT(3.0), priors.Normal(0, 1e6)), jsm.Data(y, X), seed=seed
    )
    assert fit.converged
    np.testing.assert_allclose(fit.draws["beta"].mean(axis=(0, 1))[0], 1, atol=0.1)
    assert np.mean(np.abs(fit.draws["beta"][..., 1]) < 1e-4) > 0.99


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4))
def test_discordant_level_under_the_horseshoe_is_weighed_by_its_tail(seed):
    X, y, rows = build_tall_data(seed)
    X[:, 0], X[rows[:2], 0], y[rows[:2]] = 0, 1, [400, 800]
    fit = jsm.fit(jsm.Regression(beta=priors.Horseshoe(tau=1e-3)), jsm.Data(y, X), seed=seed)
    assert fit.converged
    assert_share_matches(fit.draws["beta"][..., 0] > 600, 0.2)  # the prior falls like 1 / beta^2


REMOTE_ROW_CASES = {
    "censored": (jsm.Regression(jsm.StudentT(3.0)), True),
    "skew-t": (jsm.Regression(jsm.HyperbolicSkewT(3.0, 0.0)), False),
    "stable": (jsm.Regression(jsm.Stable(1.5)), False),
    "lasso": (jsm.Regression(jsm.StudentT(3.0), priors.Lasso(penalty=1e-4)), False),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", REMOTE_ROW_CASES)
def test_remote_rows_are_fitted_or_ignored_under_other_models(name):
    (model, is_censored), (X, y, rows) = REMOTE_ROW_CASES[name], build_tall_data(1)
    y += X @ [1, 4 / np.sqrt(2000), 0]
    X[rows[:2], [0, 1]] = 1e6
    data = jsm.Data(np.minimum(y, 4), X, censoring=1 * (y > 4)) if is_censored else jsm.Data(y, X)
    fit = jsm.fit(model, data)
    assert fit.converged and fit.draws["beta"][..., 0].mean() == pytest.approx(1, abs=0.1)
    assert np.mean(np.abs(fit.draws["beta"][..., 1]) < 1e-4) > 0.9


def test_command_prints_the_modes(command, tmp_path):
    jsm.fit(LOCATION_MODEL, build_two_clusters(0)).save(tmp_path / "fit.nc")
    code, text, _ = command("summary", tmp_path / "fit.nc")
    assert not code and "The posterior has 2 modes" in text and "downweighted_row_count" in text
    modes = json.loads(command("summary", tmp_path / "fit.nc", "--json")[1])["modes"]
    assert [round(mode["intercept"]) for mode in modes] == [0, 70]


def build_wide_data(seed, cluster_column_count):
    random = np.random.default_rng(seed)
    X = random.normal(size=(100, 120))
    y = 2 * X[:, :5].sum(axis=1) + 0.3 * random.normal(size=100)
    offsets = 0.3 * random.normal(size=(15, cluster_column_count))
    X[:15, :cluster_column_count] = 10 / cluster_column_count + offsets
    y[:15] = -15 + 0.3 * random.normal(size=15)
    return jsm.Data(y, X)


@pytest.mark.parametrize("cluster_column_count", [1, 5])
def test_search_on_wide_data_finds_the_clean_fit(cluster_column_count):
    for seed in SEEDS:
        data = build_wide_data(seed, cluster_column_count)
        model, data = jsm.Regression(beta=priors.Lasso()).convert(data, float, np)
        sampler = model.bind(data)
        whitening, first = (
            sampler.unshrunk.posterior.predictor.dense.whitening,
            sampler.unshrunk.starts.candidates.coefficients[0],
        )
        beta = np.zeros(120)
        beta[sampler.unshrunk_columns] = (whitening.origin + whitening.basis @ first)[1:]
        np.testing.assert_allclose(beta, 2 * (np.arange(120) < 5), atol=0.4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("cluster_column_count", [1, 5])
def test_horseshoe_on_wide_data_ignores_a_leverage_cluster(cluster_column_count):
    for seed in range(3):
        data = build_wide_data(seed, cluster_column_count)
        fit = jsm.fit(jsm.Regression(beta=priors.Horseshoe()), data, seed=seed)
        assert fit.converged
        np.testing.assert_allclose(fit.draws["beta"].mean(axis=(0, 1))[:5], 2, atol=0.2)


@pytest.mark.parametrize("is_cluster_censored", [False, True])
def test_search_under_censoring_finds_the_clean_fit_and_the_clusters(is_cluster_censored):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        x = random.normal(size=80)
        y = 2 * x + 0.3 * random.normal(size=80)
        x[:12], y[:12] = -4 + 0.3 * random.normal(size=12), 8 + 0.2 * random.normal(size=12)
        data = jsm.Data(np.maximum(y, 1), x, censoring=-1 * (y < 1))
        if is_cluster_censored:
            data = jsm.Data(y, x, censoring=1 * (np.arange(80) < 12))
        model, data = jsm.Regression().convert(data, float, np)
        sampler = bind_dense(model, data)
        coefficients, _, count = sampler.starts.candidates
        whitening = sampler.posterior.predictor.dense.whitening
        slopes = (whitening.origin + coefficients[:count] @ whitening.basis.T)[:, 1]
        # By importance sampling, the clean mode has under 1% of the mass if fewer rows are exact.
        assert slopes.min() < 0 and (slopes.max() > 1.2 or data.uncensored[12:].sum() < 18)


@pytest.mark.exhaustive
def test_one_chain_under_shrinkage_is_not_converged_if_outliers_cause_a_second_mode():
    model = jsm.Regression(beta=priors.Horseshoe())
    with pytest.warns(jsm.ConvergenceWarning, match="no chain started in"):
        assert not jsm.fit(model, build_leverage_cluster(0)[0], chains=1).converged
