"""The error laws of the workloads: jsm's family, a simulator, and a density for NUTS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import jsm

_SKEW = 0.3
_QUANTILE = 0.8


class Law(NamedTuple):
    family: jsm.Family  # every contender estimates the same parameters, under its default priors
    noise: Callable  # (random, count)
    # The summed log density (m, residuals, count, **parameters), up to a constant, where m is
    # jax.numpy or pytensor.tensor with `gammaln`. None if neither has the special function.
    log_likelihood: Callable | None = None


def _student(m, r, count, nu):
    constant = m.gammaln((nu + 1) / 2) - m.gammaln(nu / 2) - m.log(nu) / 2
    return count * constant - (nu + 1) / 2 * m.log(1 + r * r * (1 / nu)).sum()


def _contaminated(m, r, count, fraction, inflation):
    odds = (1 - fraction) / fraction * m.sqrt(inflation) * m.exp(r * r * ((1 / inflation - 1) / 2))
    terms = m.log(1 + odds) - r * r * (0.5 / inflation)
    return count * (m.log(fraction) - m.log(inflation) / 2) + terms.sum()


def _mixture(variances, drift=0.0):
    def noise(random, count):
        v = variances(random, count)
        return drift * v + np.sqrt(v) * random.normal(size=count)

    return noise


LAWS = {
    "t": Law(jsm.StudentT(), lambda r, n: r.standard_t(4, n), _student),
    "normal": Law(jsm.Normal(), lambda r, n: r.normal(size=n), lambda m, r, _: -(r * r).sum() / 2),
    "cauchy": Law(
        jsm.Cauchy(), lambda r, n: r.standard_cauchy(n), lambda m, r, _: -m.log(1 + r * r).sum()
    ),
    "laplace": Law(jsm.Laplace(), lambda r, n: r.laplace(size=n), lambda m, r, _: -abs(r).sum()),
    "quantile": Law(
        jsm.AsymmetricLaplace(_QUANTILE),
        _mixture(lambda r, n: r.exponential(2 / _QUANTILE / (1 - _QUANTILE), n), 0.5 - _QUANTILE),
        lambda m, r, _: -(abs(r) / 2 + (_QUANTILE - 0.5) * r).sum(),
    ),
    "logistic": Law(
        jsm.Logistic(),
        lambda r, n: r.logistic(size=n),
        lambda m, r, _: -(abs(r) + 2 * m.log(1 + m.exp(-abs(r)))).sum(),
    ),
    "contaminated": Law(
        jsm.Contaminated(),
        _mixture(lambda r, n: np.where(r.uniform(size=n) < 0.1, 16, 1)),
        _contaminated,
    ),
    "slash": Law(jsm.Slash(), _mixture(lambda r, n: 1 / r.beta(2, 1, n))),
    "variance-gamma": Law(jsm.VarianceGamma(), _mixture(lambda r, n: r.gamma(2, 0.5, n), _SKEW)),
    "inverse-gaussian": Law(
        jsm.NormalInverseGaussian(), _mixture(lambda r, n: r.wald(1, 1, n), _SKEW)
    ),
    "skew-t": Law(jsm.HyperbolicSkewT(), _mixture(lambda r, n: 6 / r.chisquare(6, n), _SKEW)),
    "hyperbolic": Law(
        jsm.GeneralizedHyperbolic(),
        _mixture(lambda r, n: stats.geninvgauss.rvs(1, 1, size=n, random_state=r), _SKEW),
    ),
    "stable": Law(jsm.Stable(), lambda r, n: stats.levy_stable.rvs(1.6, 0, size=n, random_state=r)),
}
