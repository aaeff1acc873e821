"""Dynamic models whose posterior has several modes: the search, and the jumps between them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsm
from geweke import FAILS_ABOVE, PASSES_BELOW, Move, run_joint_test
from jsm.models.dynamic import jumps
from jsm.models.dynamic.edges import find_edges
from jsm.models.dynamic.modes import Approximation, Mode
from jsm.models.dynamic.search import Modes
from jsm_kernels.series.cavities import Cavity, GammaFactor
from jsm_kernels.special.gamma_scores import UnitGamma
from level_filter import compute_shift_probability
from models.test_joint_series import (
    EVERY_COMPONENT,
    NU,
    REPLICATE_COUNT,
    ROW_COUNT,
    build_dynamic_data,
    build_dynamic_model,
    simulate_dynamic,
    split_response,
)
from references import ERRORS_ALLOWED

pytestmark = pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")

SHORT_GRID = {"sigmas": (0, 10, 20), "level_sigmas": (0, 10, 28), "nus": (1, 80, 64)}


def make_series(row_count, run, size):
    """Return a random walk with normal errors, to whose rows `run` `size` is added."""
    random = np.random.default_rng(0)
    y = 0.3 * np.cumsum(random.normal(size=row_count)) + random.normal(size=row_count)
    y[run] += size
    return y


def bind_model(model, data):
    converted, data = model.convert(data, np.float64, np)
    return converted.bind(data)


def assert_share(levels, threshold, expected):
    shifted = np.asarray(levels > threshold, float)
    error = jsm.diagnose({"shifted": shifted}).mcse_mean["shifted"]
    assert error < 0.03 and abs(shifted.mean() - expected) < ERRORS_ALLOWED * error, shifted.mean()


@functools.cache
def make_late_run():
    """Return a series, and the probability that its last level follows its last four rows."""
    y = make_series(30, slice(26, 30), 19)
    y[7] = np.nan
    model = jsm.Dynamic().resolve(jsm.Data(y))
    return y, compute_shift_probability(model, y, 29, 9, **SHORT_GRID)


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 10))]


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_matches_quadrature_for_modes_of_comparable_mass(seed):
    y, expected = make_late_run()
    fit = jsm.fit(jsm.Dynamic(), jsm.Data(y), seed=seed)
    assert fit.converged and 0.2 < expected < 0.8
    assert_share(fit.draws["last_state"][..., 0], 9, expected)

    shifted = fit.paths["level"][..., -1] > 9
    shift_weights, outlier_weights = (
        fit.model.compute_row_weights({name: x[chosen] for name, x in fit.paths.items()}, fit.data)
        for chosen in (shifted, ~shifted)
    )
    assert np.flatnonzero(np.isnan(outlier_weights)).tolist() == [7]
    assert outlier_weights[26:].max() < 0.2 and shift_weights[27:].min() > 0.8


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_converges_to_dominant_mode(seed):
    # By quadrature, the shift has probability 1e-5.
    fit = jsm.fit(jsm.Dynamic(), jsm.Data(make_series(30, slice(26, 30), 35)), seed=seed)
    assert fit.converged and np.mean(fit.draws["last_state"] > 17) < 0.002
    assert "from row 27 on" in fit.notes[0]


@pytest.mark.exhaustive
def test_sample_matches_quadrature_in_float32_under_vmap_with_padding():
    y, expected = make_late_run()
    series = np.pad([1e3 + y, make_series(30, slice(0), 0)], ((0, 0), (0, 3)))

    def sample_last_level(y):
        data = jsm.Data(y, mask=np.arange(33) < 30)
        return jsm.sample(jax.random.key(0), jsm.Dynamic(), data, draws=2000)["last_state"][..., 0]

    with jax.enable_x64(False):
        levels = np.asarray(jax.vmap(sample_last_level)(jnp.asarray(series)))
    assert levels.dtype == np.float32 and np.isfinite(levels).all()
    assert_share(levels[0], 1009, expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("first", "stop", "size"), [(0, 1, 6), (0, 3, 9), (15, 19, 12), (29, 30, 6)]
)
def test_fit_matches_quadrature_for_other_runs(first, stop, size):
    y, row = make_series(30, slice(first, stop), size), (first + stop) // 2
    fit = jsm.fit(jsm.Dynamic(), jsm.Data(y), keep=["level"])
    expected = compute_shift_probability(fit.model, y, row, size / 2, **SHORT_GRID)
    assert fit.converged
    assert_share(fit.draws["level"][..., row], size / 2, expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("first", "stop", "size"), [(54, 60, 40), (55, 60, 25), (0, 5, 25)])
def test_fit_finds_shift_when_nu_is_fixed_and_small(first, stop, size):
    y, row = make_series(60, slice(first, stop), size), (first + stop) // 2
    fit = jsm.fit(jsm.Dynamic(errors=jsm.StudentT(3.0)), jsm.Data(y), keep=["level"])
    grid = {"sigmas": (0, 6, 30), "level_sigmas": (0, 10, 40)}
    expected = compute_shift_probability(fit.model, y, row, size / 2, **grid)
    assert fit.converged
    assert_share(fit.draws["level"][..., row], size / 2, expected)


@pytest.mark.exhaustive
def test_fit_matches_quadrature_for_outliers_against_two_shifts():
    y = make_series(40, slice(20, 23), 25)
    model = jsm.Dynamic(errors=jsm.StudentT(2), innovations=jsm.StudentT(2))
    fit = jsm.fit(model, jsm.Data(y), keep=["level"])
    grid = {"sigmas": (0, 3, 30), "level_sigmas": (0, 3, 30), "spacing": 0.05}
    assert fit.converged
    expected = compute_shift_probability(fit.model, y, 21, 12, **grid)
    assert_share(fit.draws["level"][..., 21], 12, expected)


@pytest.mark.parametrize("shape", [0.2, 0.5, 3.0, 500.0])
def test_gamma_scores_invert_and_have_density_of_gamma(shape):
    scores, gamma = jnp.linspace(-12, 12, 97), UnitGamma(jnp.asarray(shape))
    logs, slopes = gamma.invert_scores(scores)
    np.testing.assert_allclose(gamma.compute_scores(logs), scores, atol=1e-9)
    assert jnp.sum(jnp.exp(gamma.log_density(logs)) * slopes) / 4 == pytest.approx(2.50663, 1e-4)
    expected = stats.loggamma.logpdf(logs + np.log(shape), shape) + np.log(2 * np.pi) / 2
    np.testing.assert_allclose(gamma.log_density(logs), expected, atol=1e-8)


def test_edges_are_found_despite_trend_season_predictor_and_gaps():
    x, times = np.random.default_rng(1).normal(size=80), np.arange(80)
    y = make_series(80, slice(50, 56), 15) + 9 * times + 30 * (times % 4 == 1) + 40 * x
    y[[10, 11, 52]] = np.nan
    edges = find_edges(bind_model(jsm.Dynamic(trend=True, seasonal=4), jsm.Data(y, x)).posterior)
    assert sorted(edges.ranks[:2]) == [48, 53]


def test_search_is_skipped_for_clean_series_and_normal_errors():
    random = np.random.default_rng(0)
    clean = np.cumsum(0.3 * random.normal(size=1000)) + random.standard_t(4, 1000)
    for errors, y in ((jsm.StudentT(), clean), (jsm.Normal(), make_late_run()[0])):
        assert bind_model(jsm.Dynamic(errors=errors), jsm.Data(y)).with_moves("auto").modes is None


def make_arbitrary_modes(posterior):
    """Return two overlapping modes. A jump must be exact whatever they are."""
    random, size = np.random.default_rng(2), posterior.scalars.size
    shapes = {"": (2, ROW_COUNT), "innovation_": (2, ROW_COUNT, len(posterior.components.moving))}

    def draw_fields(role, *ranges):
        return [jnp.asarray(random.uniform(*each, shapes[role])) for each in ranges]

    cavities, factors = {}, {}
    for role in posterior.heavy_roles:
        cavities[role] = Cavity(*draw_fields(role, (0.3, 1), (0.2, 1), (0, 1.5)))
        factors[role] = GammaFactor(*draw_fields(role, (0, 1), (0, 1.5), (0, 0.5)))
    origin = jnp.zeros((2, *posterior.loadings.shape)), jnp.zeros(shapes["innovation_"])
    values = {name: jnp.asarray(4.0 if "nu" in name else 0.45) for name in posterior.scalars.names}
    center = posterior.scalars.unconstrain(values, jnp.full(size, 0.5))
    positions = center + np.array([[-0.3], [0.4]])
    axes = np.linalg.qr(random.normal(size=(2, size, size)))[0]
    deviations = random.uniform(0.6, 1.4, (2, size))
    approximation = Approximation(cavities, factors, *origin)
    stack = Mode(jnp.zeros(2), positions, axes, deviations, {}, approximation)
    return Modes(stack, jnp.log(jnp.array([0.7, 0.3])), jnp.zeros(4, int))


@pytest.mark.parametrize(
    "options",
    [
        {"innovations": jsm.StudentT(NU)},
        pytest.param(EVERY_COMPONENT, marks=pytest.mark.exhaustive),
    ],
    ids=["t innovations", "components"],
)
def test_jump_preserves_the_joint_distribution_only_with_its_jacobian(options, monkeypatch):
    model = build_dynamic_model({"errors": jsm.StudentT(NU)} | options)
    invert_scores = UnitGamma.invert_scores

    def build_replicate(key, y, truth, exponent):
        def invert_with_exponent(gamma, scores):  # An exponent of 0 drops the Jacobian.
            logs, slopes = invert_scores(gamma, scores)
            return logs, slopes**exponent

        monkeypatch.setattr(UnitGamma, "invert_scores", invert_with_exponent)
        converted, data = model.convert(build_dynamic_data(model, y), np.float64, jnp)
        sampler = converted.bind(data)
        state = sampler.convert_draw_to_state(key, truth)
        state |= {name: truth[name] for name in state if "precisions" in name}
        return dataclasses.replace(sampler, modes=make_arbitrary_modes(sampler.posterior)), state

    def run_jump(key, state, sampler):
        return jumps.jump_between_modes(key, state, sampler.posterior, sampler.modes)

    def read_values(sampler, state, y, *_):
        values = sampler.posterior.scalars.constrain(state["parameters"])
        features = [jnp.log(x / (4 if "nu" in name else 0.5)) for name, x in values.items()]
        for role in sampler.posterior.heavy_roles:
            logs = jnp.log(
                state[f"{role}precisions"].reshape(ROW_COUNT, -1)[np.array([1, 3, 4]), 0]
            )
            features += [*logs, logs.mean()]
        return dict(enumerate([*features, jnp.abs(y[1] - y[0]) - 1, jnp.abs(y[4] - y[3]) - 1]))

    arrays = split_response(simulate_dynamic(model, np.random.default_rng(0)))
    correct, faulty = run_joint_test(
        build_replicate,
        (*arrays, np.ones(REPLICATE_COUNT)),
        [Move(run_jump, 6, {0: 0.3})],  # Feature 0 is the first parameter.
        read_values,
        seed=1,
        batch_size=500,
        rerun=(*arrays, np.zeros(REPLICATE_COUNT)),
    )
    assert correct.drift < PASSES_BELOW and faulty.drift > FAILS_ABOVE
