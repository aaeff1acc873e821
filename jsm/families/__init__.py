"""The distributions of drift V + sqrt(V) Z, for standard normal Z and a random variance V."""

from jsm.common.parameters import parameter
from jsm.families.base import Family
from jsm.families.gig import (
    GeneralizedHyperbolic,
    HyperbolicSkewT,
    NormalInverseGaussian,
    VarianceGamma,
)
from jsm.families.laplace import AsymmetricLaplace, Laplace
from jsm.families.logistic import Logistic
from jsm.families.normal import Contaminated, Normal
from jsm.families.slash import Slash
from jsm.families.stable import Stable
from jsm.families.student_t import Cauchy, StudentT

__all__ = [
    "AsymmetricLaplace",
    "Cauchy",
    "Contaminated",
    "Family",
    "GeneralizedHyperbolic",
    "HyperbolicSkewT",
    "Laplace",
    "Logistic",
    "Normal",
    "NormalInverseGaussian",
    "Slash",
    "Stable",
    "StudentT",
    "VarianceGamma",
    "parameter",
]
