"""Priors. Each goes by the name of its parameter: `Regression(beta=priors.Normal(0, 10))`."""

from jsm.distributions.base import Prior
from jsm.distributions.coefficients import CentredNormal, Flat, MultivariateNormal, Normal
from jsm.distributions.scalars import (
    Beta,
    Exponential,
    Gamma,
    Grid,
    HalfCauchy,
    InverseGamma,
    Jeffreys,
)
from jsm.priors.shrinkage import Horseshoe, Lasso, Ridge, Shrink

__all__ = [
    "Beta",
    "CentredNormal",
    "Exponential",
    "Flat",
    "Gamma",
    "Grid",
    "HalfCauchy",
    "Horseshoe",
    "InverseGamma",
    "Jeffreys",
    "Lasso",
    "MultivariateNormal",
    "Normal",
    "Prior",
    "Ridge",
    "Shrink",
]
