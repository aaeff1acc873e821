import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jsm import kernels
from jsm_kernels import streams
from jsm_kernels.variates.truncated_gamma import gamma_below_one
from laws import SIGNIFICANCE, assert_follows, cdf_by_quadrature

N = 100_001


def make_key(seed=0):
    return jax.random.key(seed)


def test_uniform_and_normal_streams_follow_their_distributions(dtype):
    for coarse in (False, True):
        u = streams.uniform(make_key(), (10 * N,), dtype, coarse)
        assert u.dtype == dtype and u.min() > 0 and u.max() < 1
        assert_follows(u, stats.uniform.cdf)
    z = np.asarray(streams.normal(make_key(), (10 * N,), dtype), float)
    assert_follows(z, stats.norm.cdf)
    first, second = z.reshape(2, -1)  # the two halves share their radii and angles
    assert_follows(first**2 + second**2, stats.chi2(2).cdf)
    assert_follows(first + second, stats.norm(0, 2**0.5).cdf)


@pytest.mark.parametrize("bits", [0, 2**64 - 1])
def test_uniform_draws_exclude_0_and_1(dtype, bits, monkeypatch):
    def constant(_key, shape, width):
        return jnp.full(shape, np.array(bits, np.uint64).astype(width))

    monkeypatch.setattr(jax.random, "bits", constant)
    for coarse in (False, True):
        u = streams._uniform.__wrapped__(None, 4, jnp.dtype(dtype), coarse)
        assert u.min() > 0 and u.max() < 1


def test_substreams_are_distinct_for_every_key_type():
    keys = [
        make_key(0),
        make_key(1),
        jax.random.PRNGKey(2),
        *(jax.random.key(3, impl=i) for i in ("rbg", "philox4x32")),
    ]
    draws = [streams.uniform(streams.substream(k, i), (8,), float) for k in keys for i in (0, 1)]
    assert len(np.unique(draws)) == 80


@pytest.mark.parametrize("a", [0.3, 0.999, 1.0, 2.5, 40.0, 1e5])
def test_gamma_draws_follow_cdf(dtype, a):
    draws = kernels.gamma(make_key(), dtype(a), N)
    assert draws.dtype == dtype
    assert_follows(draws, stats.gamma(a).cdf)


@pytest.mark.parametrize("a", [1e-4, 0.01, 3.0])
def test_log_gamma_is_accurate_where_gamma_underflows(dtype, a):
    def cdf(x):
        return np.where(
            x < -50,
            np.exp(a * np.minimum(x, 0) - special.gammaln(a + 1)),
            special.gammainc(a, np.exp(x)),
        )

    draws = kernels.log_gamma(make_key(), dtype(a), N)
    assert np.isfinite(draws).all()
    assert_follows(draws, cdf)


@pytest.mark.parametrize(
    "shape", [(4000, 5), (300, 130), (1, 140_001)], ids=["small", "compacted", "blocked"]
)
def test_gamma_supports_elementwise_shapes_under_vmap(shape):
    a = np.exp(np.random.default_rng(0).uniform(-1, 2, shape))
    draws = jax.vmap(kernels.gamma)(jax.random.split(make_key(), len(a)), a)
    assert len(np.unique(draws)) == a.size
    assert_follows(special.gammainc(a, draws), stats.uniform.cdf)
    np.testing.assert_allclose(
        draws[-1], kernels.gamma(jax.random.split(make_key(), len(a))[-1], a[-1])
    )


def make_log_gig_cdf(p, chi, psi):
    def log_density(t):
        return p * t - (chi * np.exp(-t) + psi * np.exp(t)) / 2

    coarse = np.linspace(-200, 200, 400_001)
    bulk = coarse[log_density(coarse) > log_density(coarse).max() - 40]
    return cdf_by_quadrature(log_density, bulk[0] - 1e-3, bulk[-1] + 1e-3)


@pytest.mark.parametrize(
    ("p", "chi", "psi"),
    [
        (1.5, 2, 1), (-3, 0.5, 4), (0, 1, 1), (0, 1e-8, 1e-8), (0.75, 1e-8, 1e-8), (250, 1, 1),
        (-250, 3, 1e-6), (0.05, 1e-3, 1e-3), (2, 1e4, 1e4), (3, 0, 2), (0.3, 0, 1), (-2, 5, 0),
        (1, 1e-12, 1e12),
    ],
)  # fmt: skip
def test_gig_draws_follow_cdf(dtype, p, chi, psi):
    draws = kernels.gig(make_key(), dtype(p), dtype(chi), dtype(psi), N)
    assert draws.dtype == dtype
    assert_follows(np.log(np.asarray(draws, float)), make_log_gig_cdf(p, chi, psi))


@pytest.mark.parametrize(
    ("p", "chi", "psi"),
    [
        (0.5, 2, 3),
        (0.5, 0, 1),
        (0.5, 1e4, 1e4),
        (-0.5, 1, 1),
        (-0.5, 1, 1e-8),
        (-0.5, 1, 1e-16),
        (-0.5, 1, 0),
    ],
)
def test_gig_of_order_half_follows_cdf(dtype, p, chi, psi):
    # Order -1/2 is the inverse Gaussian with shape chi and mean sqrt(chi / psi): up to 1e8 here.
    draws = np.asarray(kernels.gig(make_key(), p, dtype(chi), dtype(psi), N), float)
    assert draws.min() > 0
    assert_follows(np.log(draws), make_log_gig_cdf(p, chi, psi))


def test_gig_of_order_half_has_no_loop():
    assert "while" not in str(
        jax.make_jaxpr(lambda k: kernels.gig(k, 0.5, jnp.ones(500), 1.0))(make_key())
    )


def test_gig_supports_elementwise_parameters():
    cases = [(1.5, 2.0, 1.0), (-0.2, 0.01, 0.3), (30.0, 0.0, 5.0)]
    draws = kernels.gig(make_key(), *np.array(cases).T, shape=(50_000, 3))
    for column, case in zip(draws.T, cases, strict=True):
        assert_follows(np.log(column), make_log_gig_cdf(*case))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_invalid_parameter_returns_nan_only_at_its_index(dtype, bad):
    good, mixed = np.full(1000, 2, dtype), np.full(1000, 2, dtype)
    mixed[7] = bad
    draws = [kernels.gamma(make_key(), mixed), kernels.log_gamma(make_key(), mixed)]
    for p in (0.5, good):
        draws += [kernels.gig(make_key(), p, mixed, good), kernels.gig(make_key(), p, good, mixed)]
    if not np.isfinite(bad):
        draws.append(kernels.gig(make_key(), mixed, good, good))
    for each in draws:
        assert np.flatnonzero(~np.isfinite(each)).tolist() == [7] and np.isnan(each[7])


def test_parameters_of_improper_distribution_return_nan():
    assert np.isnan(kernels.gamma(make_key(), 0.0))
    assert np.isnan(
        kernels.gig(
            make_key(), np.array([0.0, -1, 1]), np.array([0.0, 0, 1]), np.array([1.0, 1, 0])
        )
    ).all()


def test_output_shape_and_dtype_follow_arguments():
    assert kernels.gamma(make_key(), 2).dtype == np.float64
    assert kernels.gamma(make_key(), [1, 2], (0, 2)).shape == (0, 2)
    assert (
        kernels.gig(make_key(), 0.5, np.ones((3, 1), np.float32), np.ones(2, np.float32)).dtype
        == np.float32
    )
    with pytest.raises(ValueError, match="do not broadcast"):
        kernels.gamma(make_key(), np.ones((2, 3)), (3,))


def make_log_polya_gamma_cdf(z):
    """Of PG(1, z), from the series of its density that converges fastest for small values."""
    n = np.arange(60)[:, None]

    def log_density(t):
        x = np.exp(t)
        series = np.sum((-1) ** n * (2 * n + 1) * np.exp(-n * (n + 1) / (2 * x)), axis=0)
        return np.log(np.maximum(series, 1e-300)) - (1 - 2 * abs(z) * x) ** 2 / (8 * x) - t / 2

    centre, width = np.log(0.5 / max(abs(z), 2)), min(12 * np.sqrt(2 / max(abs(z), 1)), 4)
    return cdf_by_quadrature(log_density, centre - width, centre + min(width, 3.2))


@pytest.mark.parametrize("z", [0, 1e-8, 1, 2.4, 2.5, 6, 178, -1000, 1e8])
def test_polya_gamma_draws_match_mean_and_cdf(dtype, z):
    draws = np.asarray(kernels.polya_gamma(make_key(), 1, z, N), float)  # some z are integers
    mean = np.tanh(z / 2) / (2 * z) if z else 0.25
    assert abs(draws.mean() - mean) < 4 * draws.std() / np.sqrt(N) + 2 * np.finfo(dtype).eps * mean
    assert_follows(np.log(draws), make_log_polya_gamma_cdf(z))


def test_polya_gamma_supports_integer_b_and_rejects_other_values():
    b = np.array([0, 2, 7])
    draws = kernels.polya_gamma(make_key(), b, 1.5, (N, 3))
    transform = np.exp(-2 * draws)
    exact = (np.cosh(0.75) / np.cosh(np.sqrt(0.75**2 + 1))) ** b
    assert np.all(np.abs(transform.mean(axis=0) - exact) <= 4 * transform.std(axis=0) / np.sqrt(N))
    for unsupported in (0.5, -1, 1001):
        with pytest.raises(ValueError, match="exact only for whole b"):
            kernels.polya_gamma(make_key(), unsupported, 1.0)
    traced = jax.jit(kernels.polya_gamma)(
        make_key(), np.array([1, 2.5, 1, 1]), np.array([1, 1, np.nan, np.inf])
    )
    assert np.isnan(traced).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(-np.inf, np.inf), (0, np.inf), (-1, 0.3), (-np.inf, 2), (-1e-4, 2e-4), (0.5, 0.9),
     (4, np.inf),     (6, np.inf), (14, np.inf), (40, np.inf), (-np.inf, -40), (8, 8.001),
     (-9, -8)],
)  # fmt: skip
def test_truncated_normal_draws_follow_cdf(dtype, lower, upper):
    lower, upper = dtype(lower), dtype(upper)
    draws = kernels.truncated_normal(make_key(), lower, upper, N)
    assert draws.dtype == dtype and lower <= draws.min() and draws.max() <= upper
    # Spread each draw over its rounding interval, which matters between 8 and 8.001 in float32.
    jitter = np.spacing(np.asarray(draws)) * np.random.default_rng(0).uniform(-0.5, 0.5, N)
    distribution = stats.truncnorm(float(lower), float(upper))
    assert stats.kstest(np.asarray(draws, float) + jitter, distribution.cdf).pvalue > SIGNIFICANCE
    if upper - lower > 0.01:
        assert_follows(draws, distribution.cdf)


def test_truncated_normal_handles_empty_and_single_point_intervals():
    lower, upper = np.array([1, np.nan, np.inf, 2, 1e200]), np.array([0, 1, np.inf, 2, np.inf])
    np.testing.assert_equal(
        np.asarray(kernels.truncated_normal(make_key(), lower, upper)), [*[np.nan] * 3, 2, 1e200]
    )


@pytest.mark.parametrize("a", [0.6, 1.75, 40])
@pytest.mark.parametrize("rate", [0, 1e-3, 1.7, 2.5, 45, 1e12])
def test_gamma_below_one_follows_truncated_cdf(dtype, a, rate):
    draws = gamma_below_one(make_key(), jnp.asarray(a, dtype), jnp.full(N, rate, dtype))
    assert_follows(
        draws, lambda w: special.gammainc(a, rate * w) / special.gammainc(a, rate) if rate else w**a
    )


def test_positive_stable_matches_laplace_transform(dtype):
    assert_follows(kernels.positive_stable(make_key(), dtype(0.5), N), stats.levy(scale=0.5).cdf)
    for a in (0.2, 0.9, 0.999):
        draws = np.asarray(kernels.positive_stable(make_key(), dtype(a), N), float)
        for t in (0.01, 1, 5):
            values = np.exp(-t * draws)
            assert abs(values.mean() - np.exp(-(t**a))) < 4 * values.std() / np.sqrt(N)
    np.testing.assert_allclose(
        kernels.positive_stable(make_key(), np.array([1, 0, 1.1], dtype)), [1, np.nan, np.nan], 1e-6
    )
