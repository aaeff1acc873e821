"""What every family provides: a distribution object, and the hooks that samplers use."""

import abc
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError
from jsm.common.parameters import Parametrised, Range
from jsm.distributions.base import ScalarPrior, are_priors_within_range, check_hyperparameter
from jsm_kernels import streams
from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.special.half_line import build_half_line_rule
from jsm_kernels.special.sums import total
from jsm_kernels.variates import inversion

Coordinates = dict[str, AnyArray]
Method = TypeVar("Method", bound=Callable[..., Any])


def pointwise(method: Method) -> Method:
    """For a method of x: make x and the parameters JAX arrays of one floating type."""

    @functools.wraps(method)
    def converted(family: "Family", x: ArrayLike) -> Array:
        x, *values = as_floats(x, *family.values.values())
        return method(family.with_values(dict(zip(family.values, values, strict=True))), x)

    return cast(Method, converted)


class Family(Parametrised):
    """The distribution of drift V + sqrt(V) Z, where Z is standard normal and V is a random
    variance.

    Each parameter is a number (fixed) or a prior (estimated). The methods that describe the
    distribution need numbers. A new family must define the three abstract methods.
    """

    log_concave: ClassVar[bool] = False
    closed_cdf: ClassVar[bool] = False  # whether `log_cdf` is about as quick as the density
    tail_parameter: ClassVar[str] = ""  # the one whose small values make the tails heavy

    @abc.abstractmethod
    def log_density(self, x: Array) -> Array:
        """With V integrated out."""

    @abc.abstractmethod
    def draw_precisions(self, key: Array, x: Array) -> Array:
        """An exact draw of 1 / V given each x."""

    @abc.abstractmethod
    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        """Draws of V."""

    @property
    def drift(self) -> AnyArray | None:
        """The mean of x for each unit of V; None for a symmetric family."""
        return None

    def is_symmetric(self) -> AnyArray:
        """Whether the drift is fixed at zero."""
        drift = self.with_values(dict.fromkeys(self.priors, math.nan)).drift
        return drift is None or drift == 0

    def mixing_log_density(self, v: Array) -> Array:
        """The log density of V, from which the next two methods are found by quadrature."""
        raise InputError(f"{type(self).__name__} must define mixing_log_density for this")

    def mixing_moment(self, order: int) -> Array:
        """E[V^order], which may be infinite."""
        v, weights = build_half_line_rule(self.dtype)
        moment = jnp.sum(weights * jnp.exp(self.mixing_log_density(v) + order * jnp.log(v)))
        return jnp.where(2 * order < self.tail_index(), moment, jnp.inf)

    def mixing_transform(self, s: Array) -> Array:
        """E[exp(-s V)]. For a family with drift, s is complex."""
        v, weights = build_half_line_rule(self.dtype)
        return jnp.sum(weights * jnp.exp(self.mixing_log_density(v) - s[..., None] * v), axis=-1)

    def tail_index(self) -> AnyArray:
        """The a for which P(|X| > x) falls like x^-a; infinite if it falls faster."""
        return math.inf

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        """Draws of x."""
        keys, shape = streams.split(key, 2), output_shape(shape)
        v = self.sample_variances(keys[0], shape)
        x = jnp.sqrt(v) * streams.normal(keys[1], shape, v.dtype)
        return x if self.drift is None else x + self.drift * v

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        """By quadrature of the density from x: away from zero, unless the mass lies that way."""
        nodes, weights = build_half_line_rule(x.dtype)

        def log_tail(left: Array) -> Array:
            step = jnp.where(left, -1, 1) * jnp.sqrt(1 + jnp.abs(x))
            log_densities = self.log_density(x[..., None] + step[..., None] * nodes)
            area = jax.nn.logsumexp(log_densities + jnp.log(weights), axis=-1)
            return jnp.minimum(area + jnp.log(jnp.abs(step)), 0)

        left = x <= 0
        tail = log_tail(left)
        if self.drift is not None:
            turn = tail > -1e-3
            left, tail = left ^ turn, jnp.where(turn, log_tail(~left), tail)
        left, tail = jnp.where(jnp.isinf(x), x < 0, left), jnp.where(jnp.isinf(x), -jnp.inf, tail)
        return jnp.where(left, tail, jnp.log1p(-jnp.exp(jnp.where(left, -1, tail))))

    def cdf(self, x: ArrayLike) -> Array:
        return jnp.exp(self.log_cdf(jnp.asarray(x)))

    @pointwise
    def characteristic_function(self, t: Array) -> Array:
        """E[exp(i t X)], which is real for a symmetric family."""
        return self.mixing_transform(
            t * t / 2 if self.drift is None else t * (t / 2 - 1j * self.drift)
        )

    @pointwise
    def weight(self, x: Array) -> Array:
        """E[1 / V | x], which is (drift - d log f / dx) / x."""
        least = jnp.finfo(x.dtype).eps ** (1 / 3)
        x = jnp.where(jnp.abs(x) < least, least, x)
        _, slope = jax.jvp(self.log_density, (x,), (jnp.ones_like(x),))
        return ((0 if self.drift is None else self.drift) - slope) / x

    def variance(self) -> Array:
        """Infinite if it does not exist."""
        first = self.mixing_moment(1)
        if self.drift is None:
            return first
        spread = jnp.where(self.drift == 0, 0, self.mixing_moment(2) - first**2)
        return jnp.where(self.tail_index() > 2, first + self.drift**2 * spread, jnp.inf)

    def kurtosis(self) -> Array:
        """3 for a normal. Infinite if the fourth moment is, and NaN if the variance is too."""
        m1, m2 = self.mixing_moment(1), self.mixing_moment(2)
        fourth = 3 * m2
        if self.drift is not None:
            m3, m4, square = self.mixing_moment(3), self.mixing_moment(4), self.drift**2
            central = m4 - 4 * m3 * m1 + 6 * m2 * m1**2 - 3 * m1**4
            extra = square * (square * central + 6 * (m3 - 2 * m2 * m1 + m1**3))
            fourth += jnp.where(square == 0, 0, extra)
        return jnp.where(self.tail_index() > 4, fourth, jnp.inf) / self.variance() ** 2

    def prediction(self) -> AnyArray:
        """What a point prediction adds for each unit of sigma: the mean, if the distribution is
        skewed."""
        if self.drift is None:
            return 0.0
        return jnp.where(self.drift == 0, 0, self.drift * self.mixing_moment(1))

    def outlier_weight(self, x: Array) -> Array:
        """What `Fit.outliers` averages: small for an outlier."""
        return self.weight(x)

    def total_log_density(self, x: Array, observed: Array | None) -> Array:
        """The sum of `log_density` over the observed entries. The others are zero."""
        if observed is None:
            return total(self.log_density(x))
        return total(jnp.where(observed, self.log_density(jnp.where(observed, x, 1)), 0))

    def total_log_cdf(self, x: Array, signs: Array, observed: Array | None) -> Array:
        """The sum of `log_cdf(signs * x)` over the observed entries."""
        values = self.log_cdf(signs * x)
        return jnp.sum(values if observed is None else jnp.where(observed, values, 0))

    def draw_between(self, key: Array, lower: Array, upper: Array) -> Array:
        """For a symmetric family, exact draws of x given that it lies between the bounds."""
        return inversion.draw_between(key, self.log_cdf, self.tail_point, lower, upper)

    def tail_point(self, log_mass: Array) -> Array:
        """The x >= 0 at which `log_cdf(-x)` is `log_mass`."""
        return inversion.solve_tail(self.log_cdf, log_mass)

    def log_width(self) -> AnyArray:
        """Samplers move log sigma plus this, which should be uncorrelated with the parameters."""
        return 0.0

    def centre(self) -> AnyArray | None:
        """Likewise, samplers move the location plus sigma times this. None stands for zero."""
        return None

    def get_sigma_ratio(self) -> AnyArray:
        """The factor by which fixed parameters make sigma smaller than the residuals' spread."""
        return 1.0

    def reparameterize_shape(self, real: Coordinates) -> Coordinates:
        """From the priors' own real coordinates to ones in which the posterior is nearer normal."""
        return real

    def restore_shape(self, straight: Coordinates) -> tuple[Coordinates, AnyArray]:
        """The inverse of `reparameterize_shape`, and its log Jacobian."""
        return straight, 0.0

    def approximate_weight(self, x: AnyArray) -> AnyArray:
        """A finite stand-in for `weight` that NumPy can evaluate, for finding a start."""
        xp = get_namespace(x)
        return xp.where(self.tail_index() < math.inf, 5 / (4 + x * x), 1 / xp.hypot(0.5, x))

    def get_em_unsupported_reason(self) -> str:
        """Why `jsm.em` could not find the maximum with these priors, or nothing."""
        return ""

    def has_curvature(self) -> AnyArray:
        """Whether the log density's second derivative is bounded, as standard errors need."""
        return True

    def least_tail_index(self) -> AnyArray:
        """The least `tail_index` that the priors allow."""
        values = {name: prior.typical for name, prior in self.priors.items()}
        if self.tail_parameter in values:
            values[self.tail_parameter] = self.priors[self.tail_parameter].support[0]
        return self.with_values(values).tail_index()

    @property
    def priors(self) -> dict[str, ScalarPrior]:
        """The parameters that are estimated."""
        return {name: value for name, value, _ in self.ranges() if isinstance(value, ScalarPrior)}

    @property
    def values(self) -> dict[str, Any]:
        """The parameters, which must all be fixed."""
        for name in self.priors:
            raise InputError(
                f"{name} of {type(self).__name__} has a prior; give it a value for this"
            )
        return {name: value for name, value, _ in self.ranges()}

    @property
    def dtype(self) -> np.dtype:
        return as_floats(0.0, *self.values.values())[0].dtype

    def with_values(self, values: Mapping[str, AnyArray]) -> Self:
        family = object.__new__(type(self))  # Equinox would hold a `copy.copy` for ever
        vars(family).update(vars(self), **values)
        return family

    def at(self, draw: Mapping[str, AnyArray], prefix: str = "") -> Self:
        """With the values that a draw has for the parameters that are estimated."""
        return self.with_values({name: draw[prefix + name] for name in self.priors})

    def check_parameter(self, name: str, value: Any, limits: Range) -> None:
        check_hyperparameter(name, value, limits)

    def in_range(self) -> AnyArray:
        return super().in_range() & are_priors_within_range(self)
