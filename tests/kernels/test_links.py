"""The distribution functions, sums and truncated draws behind the links."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jsm
from jsm_kernels import t_log_cdf
from jsm_kernels.special.normal import normal_log_cdf
from jsm_kernels.special.sums import total_log_sigmoid, total_log_softmax
from laws import assert_follows

pytestmark = pytest.mark.usefixtures("brief_runs")
SIZES = np.geomspace(1e-3, 1e9, 150)
X = np.concatenate([-SIZES, [0], SIZES])


def assert_close(actual, expected, dtype):
    rtol = 1e-11 if dtype == np.float64 else 5e-5
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-30)


def test_normal_log_cdf_and_gradient_match_scipy(dtype):
    x = X.astype(dtype).astype(float)
    assert_close(normal_log_cdf(jnp.asarray(x)), special.log_ndtr(x), dtype)
    x = x[np.abs(x) < 10]
    slopes = jax.grad(lambda x: normal_log_cdf(x).sum())(jnp.asarray(x))
    np.testing.assert_allclose(slopes, stats.norm.pdf(x) / stats.norm.cdf(x), rtol=1e-3)


@pytest.mark.parametrize("nu", [0.05, 1, 4, 30, 1e4])
def test_t_log_cdf_matches_scipy_on_large_arrays(nu, dtype):
    x = X.astype(dtype).astype(float)
    actual, known = np.asarray(t_log_cdf(x, nu)), stats.t.cdf(x, nu) > 1e-300
    tails = stats.t.cdf(-np.abs(x[known]), nu)
    expected = np.where(x[known] < 0, np.log(tails + 1e-320), np.log1p(-tails))
    assert actual.dtype == dtype and np.isfinite(actual).all()
    assert_close(actual[known], expected, dtype)


@pytest.mark.parametrize("classes", [2, 4, 8])
def test_log_probability_sums_and_gradients_match_scipy(classes, dtype):
    r = np.random.default_rng(0)
    eta = (r.normal(size=(classes - 1, 301)) * np.geomspace(0.01, 900, 301)).astype(dtype)
    codes = r.integers(-(classes > 2), classes, 301).astype(dtype)

    def total(eta):
        if classes == 2:
            return total_log_sigmoid(eta[0], 2 * codes - 1)
        return total_log_softmax(eta, codes)

    logs = special.log_softmax(np.pad(eta.astype(float), ((1, 0), (0, 0))), axis=0)
    chosen = codes == np.arange(classes)[:, None]
    value, slopes = jax.jit(jax.value_and_grad(total))(eta)
    assert_close(value, logs[chosen].sum(), dtype)
    np.testing.assert_allclose(slopes, ((chosen - np.exp(logs)) * (codes >= 0))[1:], atol=1e-6)


def compute_contaminated_log_sf(x):
    return np.logaddexp(np.log(0.99) + stats.norm.logsf(x), np.log(0.01) + stats.norm.logsf(x / 30))


def compute_slash_log_sf(x):
    return np.log(stats.norm.sf(x) - np.expm1(-x * x / 2) / np.sqrt(2 * np.pi) / x)


LINKS = {
    "logistic": (jsm.Logistic(), stats.logistic.logsf),
    "t": (jsm.StudentT(4.0), stats.t(4).logsf),
    "cauchy": (jsm.Cauchy(), stats.cauchy.logsf),
    "laplace": (jsm.Laplace(), stats.laplace.logsf),
    "contaminated": (jsm.Contaminated(0.01, 900.0), compute_contaminated_log_sf),
    "slash": (jsm.Slash(0.5), compute_slash_log_sf),
}


@pytest.mark.parametrize("name", LINKS)
def test_draw_between_follows_truncated_distribution(name, dtype):
    family, log_sf = LINKS[name]
    draw = jax.jit(lambda *bounds: family.draw_between(jax.random.key(0), *bounds))
    for lower, upper in ((-0.5, np.inf), (300, np.inf), (-20, 40), (4, 4.1)):
        ends = np.full((2, 20_000), [[lower], [upper]], dtype)
        for x in (np.asarray(draw(*ends)), -np.asarray(draw(*-ends[::-1]))):
            assert x.dtype == dtype and np.all((ends[0] <= x) & (x <= ends[1]) & np.isfinite(x))
            mass = 1 if upper == np.inf else -np.expm1(log_sf(upper) - log_sf(lower))
            assert_follows(-np.expm1(log_sf(x.astype(float)) - log_sf(lower)) / mass, lambda u: u)
    assert np.isnan(draw(*np.full((2, 20_000), np.nan, dtype))).all()


def test_truncated_t_mean_precision_matches_quadrature():
    lower, upper = np.array([-np.inf, -1, 30]), np.array([-3, 0.5, np.inf])
    actual = jax.jit(jsm.StudentT(4.0).weight_between)(lower, upper)
    for weight, *bounds in zip(actual, lower, upper, strict=True):
        mass = integrate.quad(lambda x: 5 / (4 + x * x) * stats.t.pdf(x, 4), *bounds, epsabs=0)[0]
        assert weight == pytest.approx(mass / np.diff(stats.t.cdf(bounds, 4))[0], rel=1e-7)
