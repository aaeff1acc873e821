"""Each family at fixed values, beside the same distribution from code that shares nothing with
jsm."""

import types

import numpy as np
from scipy import special, stats

import jsm


def slash(nu):
    def logpdf(x):
        return np.log(
            nu / (nu + 0.5) / np.sqrt(2 * np.pi) * special.hyp1f1(nu + 0.5, nu + 1.5, -x * x / 2)
        )

    return types.SimpleNamespace(
        logpdf=logpdf, cdf=lambda x: stats.norm.cdf(x) - x * np.exp(logpdf(x)) / (2 * nu)
    )


def normal_mixture(variances, masses, drift=0.0):
    def law(x):
        return stats.norm(drift * variances - np.asarray(x)[..., None], np.sqrt(variances))

    return types.SimpleNamespace(
        logpdf=lambda x: special.logsumexp(law(x).logpdf(0), b=masses, axis=-1),
        cdf=lambda x: law(x).cdf(0) @ masses,
    )


def mixed_over(mixing, drift):
    variances = np.exp(np.arange(-24, 12, 0.04))
    masses = 0.04 * variances * mixing.pdf(variances)
    return normal_mixture(variances[masses > 1e-100], masses[masses > 1e-100], drift)


def hyperbolic(order, omega, skew):
    delta = np.sqrt(omega)
    return stats.genhyperbolic(order, delta * np.sqrt(omega + skew**2), delta * skew, scale=delta)


LAWS = {
    "normal": (jsm.Normal(), stats.norm()),
    "t": (jsm.StudentT(7), stats.t(7)),
    "cauchy": (jsm.Cauchy(), stats.cauchy()),
    "laplace": (jsm.Laplace(), stats.laplace()),
    "logistic": (jsm.Logistic(), stats.logistic()),
    "slash": (jsm.Slash(3.5), slash(3.5)),
    "stable": (jsm.Stable(1.5), stats.levy_stable(1.5, 0)),
    "contaminated": (
        jsm.Contaminated(0.1, 9),
        normal_mixture(np.array([1, 9.0]), np.array([0.9, 0.1])),
    ),
    "quantile": (jsm.AsymmetricLaplace(0.8), stats.laplace_asymmetric(2, scale=2.5)),
    "variance-gamma": (
        jsm.VarianceGamma(1.5, -0.4),
        mixed_over(stats.gamma(1.5, scale=1 / 1.5), -0.4),
    ),
    "skew-t": (jsm.HyperbolicSkewT(14, 0.5), mixed_over(stats.invgamma(7, scale=7), 0.5)),
    "inverse gaussian": (jsm.NormalInverseGaussian(0.8, 0.6), hyperbolic(-0.5, 0.8, 0.6)),
    "hyperbolic": (jsm.GeneralizedHyperbolic(1.3, 0.7, -0.3), hyperbolic(1.3, 0.7, -0.3)),
}
