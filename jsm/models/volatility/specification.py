"""A volatility model's fields, and their validation."""

from typing import Any, ClassVar

import equinox as eqx

from jsm import priors
from jsm.common.arrays import AnyArray, is_traced
from jsm.common.errors import InputError
from jsm.common.parameters import Range, check_number
from jsm.data.dataset import Data
from jsm.families import Family, Normal, StudentT
from jsm.families.stable import LatentFamily
from jsm.families.student_t import GammaMixture
from jsm.models.base import State
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.models.series.base import SeriesModel
from jsm.priors.shrinkage import Shrinkage
from jsm_kernels.series.mixtures import MIXTURES

_ONLY_WITH = {"rho": "leverage", "jump_probability": "jumps", "jump_sd": "jumps"}


class VolatilitySpecification(SeriesModel):
    """The fields that `Volatility` documents."""

    errors: Family = eqx.field(default_factory=Normal)
    leverage: bool = eqx.field(default=False, static=True)
    jumps: bool = eqx.field(default=False, static=True)
    unit_variance: bool = eqx.field(default=True, static=True)
    mu: Any = None
    phi: Any = None
    sigma2: Any = None
    rho: Any = None
    gamma: Any = None
    beta: Any = None
    intercept: Any = None
    jump_probability: Any = None
    jump_sd: Any = None
    resolution: Any = None
    components: int = eqx.field(default=10, static=True)
    correct: bool = eqx.field(default=True, static=True)

    takes_variance_X: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.unit_variance and repr(self.errors) == repr(StudentT()):
            self.errors = StudentT(priors.Exponential(0.1, lower=2.0))
        if isinstance(self.gamma, list | tuple):
            self.gamma = priors.Normal(self.gamma).mean  # as one checked array

    def get_limits(self) -> dict[str, Range]:
        correlation, positive = Range(-1, 1), Range(lower=0)
        return {
            "mu": Range(),
            "phi": correlation,
            "sigma2": positive,
            "rho": correlation,
            "jump_probability": Range(0, 1),
            "jump_sd": positive,
            "resolution": Range(lower=0, includes_lower=True),
        }

    def __check_init__(self) -> None:
        self.check_fields(("errors",), ("leverage", "jumps", "unit_variance", "correct"))
        for name, flag in _ONLY_WITH.items():
            if getattr(self, name) is not None and not getattr(self, flag):
                raise InputError(f"{name} needs {flag}=True")
        if isinstance(self.mu, priors.Prior) and not isinstance(self.mu, priors.Normal):
            raise InputError(f"the prior on mu must be priors.Normal, not {self.mu!r}")
        if not isinstance(self.gamma, priors.Normal | None):
            check_number("gamma, unless it is priors.Normal,", self.gamma, Range(ndim=1))
        if self.resolution is not None:
            check_number("resolution", self.resolution, self.get_limits()["resolution"])
        if not isinstance(self.components, int) or self.components not in MIXTURES:
            raise InputError(f"components must be 7 or 10, not {self.components!r}")
        CoefficientPriors(self.beta, self.intercept).validate()
        if isinstance(self.beta, Shrinkage):
            raise InputError("Volatility takes no shrinkage prior on beta")
        self._check_errors()

    def _check_errors(self) -> None:
        errors, name = self.errors, type(self.errors).__name__
        if isinstance(errors, LatentFamily):
            raise InputError(f"Volatility cannot take {name} errors; StudentT has such tails too")
        if self.leverage and not isinstance(errors, Normal | GammaMixture):
            raise InputError(f"leverage needs Normal, StudentT or Cauchy errors, not {name}")
        if is_traced(errors):
            return
        if not errors.is_symmetric():
            raise InputError(f"the errors must be symmetric, so fix the skew of {name}")
        if not self.has_scale():
            raise InputError(
                f"{errors} can have no variance; keep its tails lighter, as in "
                "StudentT(priors.Exponential(0.1, lower=2)), or set unit_variance=False"
            )

    def has_scale(self) -> AnyArray:
        if not self.unit_variance:
            return True
        least = self.errors.least_tail_index()
        prior = self.errors.priors.get(self.errors.tail_parameter)
        return least >= 2 if prior is not None and prior.smooth else least > 2

    def get_element_names(self, data: Data) -> dict[str, list[str]]:
        return {"beta": data.column_names, "gamma": [f"gamma[{n}]" for n in data.variance_names]}

    def get_prior_labels(self, name: str, data: Data) -> Any:
        return data.labels.variance_columns if name == "gamma" else data.labels.columns

    def describe(self) -> dict[str, str]:
        parts = super().describe()
        for name in ("components", "correct", "leverage", "jumps"):
            parts.pop(name, None)
        inexact = f"{self.components} components, UNCORRECTED, so the posterior is approximate"
        return parts if self.correct else parts | {"mixture": inexact}

    def values(self, draw: State) -> dict[str, Any]:
        """Every parameter, whether drawn or fixed."""
        sigma = {} if "sigma" in draw else {"sigma": self.sigma2**0.5}
        return {name: getattr(self, name) for name in (*self.get_limits(), "gamma")} | sigma | draw

    def compute_error_sd(self, draw: State) -> Any:
        """What the errors are divided by."""
        return self.errors.at(draw).variance() ** 0.5 if self.unit_variance else 1.0
