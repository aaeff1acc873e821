"""Families whose variance is generalised inverse Gaussian (Barndorff-Nielsen 1977)."""

import abc
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.parameters import parameter
from jsm.distributions.coefficients import Normal
from jsm.distributions.scalars import Gamma
from jsm.families.base import Coordinates, Family, pointwise
from jsm_kernels import gig
from jsm_kernels.arguments import Shape, as_floats
from jsm_kernels.special.gig import gig_log_constant


class GigMixture(Family):
    """V ~ GIG(p, chi, psi), so that V | x ~ GIG(p - 1/2, chi + x^2, psi + drift^2)."""

    @abc.abstractmethod
    def mixing(self) -> tuple[Any, Any, Any]:
        """(p, chi, psi), as in `jsm.kernels.gig`."""

    def _prior(self) -> tuple[Any, Any, Any]:
        return self.with_values(self.values).mixing()  # `values` rejects a parameter with a prior

    def _conditional(self, x: Array) -> tuple[Any, Any, Any]:
        p, chi, psi = self._prior()
        return p - 0.5, chi + x * x, psi + (0 if self.drift is None else self.drift**2)

    @pointwise
    def log_density(self, x: Array) -> Array:
        p, chi, psi = self._prior()
        constant = gig_log_constant(p, chi, psi).astype(x.dtype) + math.log(2 * math.pi) / 2
        p, new_chi, new_psi = self._conditional(x)
        positive = (new_chi > 0) & (new_psi > 0)
        roots = [jnp.sqrt(jnp.where(positive, each, 1)) for each in (new_chi, new_psi)]
        omega, tilt = positive * roots[0] * roots[1], 0 if self.drift is None else self.drift * x
        # Far out on the side of the drift, tilt - omega would cancel.
        gap = (chi * new_psi + psi * x * x) / jnp.where(tilt > 0, omega + tilt, 1)
        exponent = jnp.where(tilt > 0, -gap, tilt - omega)
        value = exponent + gig_log_constant(p, new_chi, new_psi, scaled=True) - constant
        return jnp.where(jnp.isinf(x), -jnp.inf, value)

    def draw_precisions(self, key: Array, x: Array) -> Array:
        p, chi, psi = self._conditional(x)
        return 1 / gig(key, p, jnp.maximum(chi, jnp.finfo(x.dtype).eps ** 2), psi)

    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        return gig(key, *self._prior(), shape)

    def mixing_moment(self, order: int) -> Array:
        p, chi, psi = self._prior()
        # The gamma limits as products, since their logarithms would cancel in float32.
        if isinstance(chi, float) and chi == 0:
            return as_floats(math.prod((p + k) * 2 / psi for k in range(order)))[0]
        if isinstance(psi, float) and psi == 0:
            p, chi = as_floats(p, chi)
            product = math.prod(chi / 2 / (-p - k - 1) for k in range(order))
            return jnp.where(-p > order, product, jnp.inf)
        return _moment(order, p, chi, psi)

    def mixing_transform(self, s: Array) -> Array:
        p, chi, psi = self._prior()
        return jnp.exp(gig_log_constant(p, chi, psi + 2 * s) - gig_log_constant(p, chi, psi))

    @pointwise
    def weight(self, x: Array) -> Array:
        return _moment(-1, *self._conditional(x))


def _moment(order: int, p: Any, chi: Any, psi: Any) -> Array:
    higher, lower = (gig_log_constant(each, chi, psi, scaled=True) for each in (p + order, p))
    return jnp.where(lower == jnp.inf, jnp.inf if order < 0 else 0, jnp.exp(higher - lower))


def _gig_log_width(order: Any, omega: Any) -> Array:
    """Roughly E[log V] / 2, from Debye's expansion of the Bessel function."""
    square = order * order + omega * omega
    return (jnp.arcsinh(order / omega) - order / (2 * square + omega + 0.1)) / 2


def _skew() -> Any:
    return parameter(lambda: Normal(0.0, 1.0))


def _omega() -> Any:
    return parameter(lambda: Gamma(2.0, 1.0), lower=0)


class _Skewed(GigMixture):
    @property
    def drift(self) -> AnyArray:
        return self.skew  # type: ignore[attr-defined]

    def centre(self) -> AnyArray:
        return self.drift * jnp.exp(2 * self.log_width())


class GeneralizedHyperbolic(_Skewed):
    """skew V + sqrt(V) Z, with V ~ GIG(order, omega, omega). Small `omega` makes heavy tails."""

    order: Any = parameter(lambda: Normal(0.0, 1.0))
    omega: Any = _omega()
    skew: Any = _skew()

    def mixing(self) -> tuple[Any, Any, Any]:
        return self.order, self.omega, self.omega

    def log_width(self) -> AnyArray:
        return _gig_log_width(self.order, self.omega)

    def reparameterize_shape(self, real: Coordinates) -> Coordinates:
        """The data fix order^2 + omega^2 and the skew of the standardised distribution, but not the
        rest."""
        if len(real) < 3:
            return real
        order, log_omega, skew = real.values()
        arc = jnp.arcsinh(order * jnp.exp(-log_omega))
        log_radius = log_omega + jnp.log(jnp.cosh(arc))
        return {"order": arc, "omega": log_radius, "skew": skew * jnp.exp(arc / 2)}

    def restore_shape(self, straight: Coordinates) -> tuple[Coordinates, AnyArray]:
        if len(straight) < 3:
            return straight, 0.0
        arc, log_radius, skew = straight.values()
        real = {
            "order": jnp.exp(log_radius) * jnp.tanh(arc),
            "omega": log_radius - jnp.log(jnp.cosh(arc)),
            "skew": skew * jnp.exp(-arc / 2),
        }
        return real, log_radius - arc / 2


class NormalInverseGaussian(_Skewed):
    """skew V + sqrt(V) Z, where V is inverse Gaussian with mean 1 and variance 1 / omega."""

    omega: Any = _omega()
    skew: Any = _skew()

    def mixing(self) -> tuple[Any, Any, Any]:
        return -0.5, self.omega, self.omega

    def log_width(self) -> AnyArray:
        return _gig_log_width(-0.5, self.omega)


class VarianceGamma(_Skewed):
    """skew V + sqrt(V) Z, with V ~ Gamma(shape, rate shape). It has a pole if shape <= 1/2."""

    shape: Any = parameter(lambda: Gamma(2.0, 0.5, lower=1.0), lower=0)
    skew: Any = _skew()

    def mixing(self) -> tuple[Any, Any, Any]:
        return self.shape, 0.0, 2 * self.shape

    def log_width(self) -> AnyArray:
        return -jnp.log1p(0.5 / self.shape) / 2

    @pointwise
    def log_density(self, x: Array) -> Array:
        rough = x.dtype == jnp.float32
        return _with_slope_from_weight(self, x) if rough else GigMixture.log_density(self, x)

    def outlier_weight(self, x: Array) -> Array:
        """E[V] / E[V | x], because E[1 / V | x] can be infinite at zero."""
        return 1 / _moment(1, *self._conditional(x))

    def get_em_unsupported_reason(self) -> str:
        least = self.shape.support[0] if "shape" in self.priors else self.shape
        spiked = not is_traced(least) and least < 1
        return "a shape below 1 gives a maximum at every row" if spiked else ""

    def has_curvature(self) -> AnyArray:
        return self.shape > 1.5


@jax.custom_jvp
def _with_slope_from_weight(family: VarianceGamma, x: Array) -> Array:
    """The log density. Near zero, the slopes of its power and its Bessel function cancel."""
    return GigMixture.log_density(family, x)


@_with_slope_from_weight.defjvp
def _slope_from_weight(primals: tuple[Any, Array], tangents: tuple[Any, Array]) -> Any:
    family, x = primals
    value, change = jax.jvp(lambda f: GigMixture.log_density(f, x), (family,), tangents[:1])
    slope = family.drift - x * family.weight(jnp.where(x * x > 0, x, 1e-15))
    return value, change + slope * tangents[1]


class HyperbolicSkewT(_Skewed):
    """skew V + sqrt(V) Z, with 1 / V ~ Gamma(nu / 2, rate nu / 2) (Aas and Haff 2006).

    Only the tail on the side of the skew is polynomial. This is not Azzalini's skew-t.
    """

    nu: Any = parameter(lambda: Gamma(2.0, 0.1, lower=2.0), lower=0)
    skew: Any = _skew()
    tail_parameter: ClassVar[str] = "nu"

    def mixing(self) -> tuple[Any, Any, Any]:
        return -self.nu / 2, self.nu, 0.0

    def tail_index(self) -> AnyArray:
        nu, skew = self.values.values()
        return get_namespace(nu, skew).where(skew == 0, nu, nu / 2)

    def least_tail_index(self) -> AnyArray:
        skewed = self.with_values({"skew": 1.0}) if "skew" in self.priors else self
        return Family.least_tail_index(skewed)

    def log_width(self) -> AnyArray:
        return jnp.log1p(1 / self.nu)
