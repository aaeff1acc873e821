"""The priors on a linear predictor's slopes and intercept."""

from typing import Any, NamedTuple

from jsm import priors
from jsm.common.errors import InputError
from jsm.distributions.base import GaussianPrior
from jsm.priors.shrinkage import Shrinkage

_BETA_NAMES = ("Flat", "Normal", "MultivariateNormal", "Ridge", "Lasso", "Horseshoe", "Shrink")


class CoefficientPriors(NamedTuple):
    """None stands for a default, or after set-up for a coefficient that the model lacks."""

    beta: Any
    intercept: Any

    @property
    def has_flat_beta(self) -> bool:
        return isinstance(self.beta, priors.Flat)

    def validate(self) -> None:
        is_prior = isinstance(self.beta, GaussianPrior | Shrinkage | None)
        if not is_prior or isinstance(self.beta, priors.CentredNormal):
            raise make_prior_error("beta", self.beta, _BETA_NAMES)
        if not isinstance(
            self.intercept, priors.Flat | priors.Normal | priors.CentredNormal | None
        ):
            raise make_prior_error("intercept", self.intercept, ("Flat", "Normal", "CentredNormal"))


def make_prior_error(name: str, prior: Any, allowed: tuple[str, ...]) -> InputError:
    choices = ", ".join(f"priors.{each}" for each in allowed)
    return InputError(f"the prior on {name} must be one of {choices}, not {prior!r}")
