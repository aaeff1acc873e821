"""Shrinkage priors: beta_j = sigma tau e_j / s_j, for independent e_j from a normal scale mixture.

s_j is the deviation of column j, or 1 without `standardize`.
"""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.errors import InputError
from jsm.common.parameters import Range, check_number, describe, parameter
from jsm.data.columns import as_columns
from jsm.distributions.base import (
    GaussianPrior,
    Prior,
    are_priors_within_range,
    check_hyperparameter,
)
from jsm.distributions.coefficients import CentredNormal
from jsm.distributions.scalars import HalfCauchy
from jsm.families import Family, Laplace, Normal


class Shrinkage(Prior):
    """Any shrinkage prior.

    Args:
        exclude: Names or positions of control columns, which are not shrunk.
        controls: Their prior: `Flat`, `Normal` or `MultivariateNormal`. By default a weak one.
        standardize: Whether the prior acts on columns of unit deviation, or on those given.
    """

    exclude: Any = eqx.field(
        default=(), static=True, kw_only=True, converter=lambda value: as_columns("exclude", value)
    )
    controls: Any = eqx.field(default=None, kw_only=True)
    standardize: bool = eqx.field(default=True, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.standardize, bool):
            raise InputError(f"standardize must be True or False, not {self.standardize!r}")
        controls = self.controls
        if not isinstance(controls, GaussianPrior | None) or isinstance(controls, CentredNormal):
            raise InputError(
                f"controls must be priors.Flat, Normal or MultivariateNormal, not {controls!r}"
            )

    def check_parameter(self, name: str, value: Any, limits: Range) -> None:
        if value is not None:
            check_hyperparameter(name, value, limits)

    def in_range(self) -> AnyArray:
        return super().in_range() & are_priors_within_range(self)

    @abc.abstractmethod
    def get_hyperparameters(self) -> dict[str, Any]:
        """Each a number or a prior. The first sets tau."""

    @property
    def power(self) -> float:
        """tau is the first hyperparameter to this power."""
        return 1.0

    def get_family(self, values: Mapping[str, AnyArray] | None = None) -> Family | None:
        """The family of e, with any `values` of the hyperparameters. None for the horseshoe."""
        return None

    def make_explicit(self, rows: AnyArray, columns: int) -> "Shrinkage":
        """With every default filled in, for this many rows and shrunk columns."""
        return self

    def _check_exclusive(self, *names: str) -> None:
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{type(self).__name__} takes {given[0]} or {given[1]}, not both")

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={describe(value)}"
            for field in sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True)
            if (value := getattr(self, field.name)) is not None
            and not (isinstance(value, tuple | bool) and value == field.default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Lasso(Shrinkage):
    """beta_j s_j is Laplace with scale sigma / penalty (Park and Casella 2008).

    Give `penalty` or `penalty_squared`, as a number or a prior. The default is a penalty that is
    HalfCauchy(sqrt(p)).
    """

    penalty: Any = parameter(None, lower=0)
    penalty_squared: Any = parameter(None, lower=0)

    def __check_init__(self) -> None:
        self._check_exclusive("penalty", "penalty_squared")

    def get_hyperparameters(self) -> dict[str, Any]:
        if self.penalty_squared is not None:
            return {"penalty_squared": self.penalty_squared}
        return {"penalty": self.penalty}

    @property
    def power(self) -> float:
        return -1.0 if self.penalty_squared is None else -0.5

    def get_family(self, values: Mapping[str, AnyArray] | None = None) -> Family:
        return Laplace()

    def make_explicit(self, rows: AnyArray, columns: int) -> "Lasso":
        if self.penalty is None and self.penalty_squared is None:
            return dataclasses.replace(self, penalty=HalfCauchy(0 * rows + columns**0.5, 0 * rows))
        return self


class _HalfCauchyTau(Shrinkage):
    """tau is HalfCauchy(`scale`), unless `tau` is a number or a prior.

    At the default scale the columns together explain about as much as the noise: 1 / sqrt(p) if e
    has a variance, and 1 / p if its tails are Cauchy's. At a scale of 1, most of the posterior
    for wide data can lie where they fit the noise exactly.
    """

    scale: eqx.AbstractVar[Any]
    tau: eqx.AbstractVar[Any]

    def __check_init__(self) -> None:
        self._check_exclusive("scale", "tau")
        if self.scale is not None:
            check_number(f"scale of {type(self).__name__}", self.scale, Range(lower=0))

    def make_explicit(self, rows: AnyArray, columns: int) -> "Shrinkage":
        if self.tau is not None:
            return self
        index = 1 if (family := self.get_family()) is None else family.least_tail_index()
        default = columns ** (-1 / get_namespace(rows).clip(0 * rows + index, 1, 2))
        tau = HalfCauchy(default if self.scale is None else self.scale, 0 * rows)
        return dataclasses.replace(self, scale=None, tau=tau)


class Ridge(_HalfCauchyTau):
    """beta_j s_j is normal with deviation sigma tau, where tau is HalfCauchy(scale)."""

    scale: Any = parameter(None, lower=0)
    tau: Any = parameter(None, lower=0)

    def get_hyperparameters(self) -> dict[str, Any]:
        return {"tau": self.tau}

    def get_family(self, values: Mapping[str, AnyArray] | None = None) -> Family:
        return Normal()


class Shrink(_HalfCauchyTau):
    """beta_j s_j is sigma tau times a draw from a symmetric `family`; tau is HalfCauchy(scale)."""

    family: Any  # type: ignore[misc]
    scale: Any = parameter(None, lower=0)
    tau: Any = parameter(None, lower=0)

    def __check_init__(self) -> None:
        if not isinstance(self.family, Family):
            raise InputError(f"Shrink takes a family, such as jsm.StudentT(3), not {self.family!r}")
        if not is_traced(symmetric := self.family.is_symmetric()) and not symmetric:
            raise InputError(f"Shrink takes a symmetric family, and {self.family} is skewed")

    def in_range(self) -> AnyArray:
        return super().in_range() & self.family.in_range() & self.family.is_symmetric()

    def get_hyperparameters(self) -> dict[str, Any]:
        return {"tau": self.tau} | {f"beta_{name}": p for name, p in self.family.priors.items()}

    def get_family(self, values: Mapping[str, AnyArray] | None = None) -> Family:
        if values is None:
            return self.family
        return self.family.at(values, "beta_")


class Horseshoe(_HalfCauchyTau):
    """beta_j s_j is normal with deviation sigma tau l_j, for half-Cauchy l_j and tau.

    Carvalho, Polson and Scott (2010).

    Args:
        scale: Of tau's half-Cauchy prior; by default 1 / p.
        slab: A number or a prior c, which lowers each variance (tau l)^2 to 1 / ((tau l)^-2 + c^-2)
            (Piironen and Vehtari 2017). Like tau, it is in units of sigma.
        signals: The expected number of non-zero coefficients, which sets `scale` to
            signals / ((p - signals) sqrt(n)).
        tau: A number or another prior, in place of `scale`.
    """

    scale: Any = parameter(None, lower=0)
    slab: Any = parameter(None, lower=0)
    signals: Any = parameter(None, lower=0)
    tau: Any = parameter(None, lower=0)

    def __check_init__(self) -> None:
        self._check_exclusive("scale", "signals", "tau")
        if self.signals is not None:
            check_number("signals of Horseshoe", self.signals, Range(lower=0))

    def get_hyperparameters(self) -> dict[str, Any]:
        return {"tau": self.tau} | ({} if self.slab is None else {"slab": self.slab})

    def make_explicit(self, rows: AnyArray, columns: int) -> Shrinkage:
        if self.signals is None:
            return super().make_explicit(rows, columns)
        check_number("signals of Horseshoe", self.signals, Range(lower=0, upper=columns))
        scale = self.signals / ((columns - self.signals) * rows**0.5)
        return dataclasses.replace(self, signals=None, tau=HalfCauchy(scale, 0 * rows))
