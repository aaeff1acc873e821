"""The prior variances of shrunk coefficients, over sigma^2, and their moves given the coefficients.

A state holds `hyper`, the free hyperparameters in their priors' real coordinates, and `locals`,
whose last axis runs over the coefficients. Below, x is the coefficients over sigma.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.distributions.base import ScalarPrior
from jsm.families.stable import LatentFamily
from jsm.models.parts.scalars import ScalarBlock
from jsm.models.response import State
from jsm.priors import Horseshoe
from jsm.priors.shrinkage import Shrinkage
from jsm_kernels import streams
from jsm_kernels.conditionals.horseshoe import draw_horseshoe_precisions
from jsm_kernels.fusion import materialize_result
from jsm_kernels.metropolis.newton import run_newton_move
from jsm_kernels.metropolis.proposal import Proposal
from jsm_kernels.special.elementary import log, sin_pi
from jsm_kernels.special.sums import total

_CANDIDATE_COUNT = 3
_BORDERLINE_DEVIATION = 2.5  # a prior deviation, in standard errors, that fits a borderline signal
_FIXED_VARIANCE_THRESHOLD = (
    1.3  # and one beyond which `move_with_tau` leaves a variance almost alone
)


class PriorScales(eqx.Module):
    prior: Shrinkage
    proportional: ClassVar[bool] = True  # whether the variances are proportional to tau^2

    @property
    def has_spike(self) -> bool:
        """Whether a tiny variance can hold a signal down."""
        family = self.prior.get_family()
        return family is None or not family.log_concave

    @property
    def can_jump(self) -> bool:
        """Whether the methods for a block's scales, which `jumps` calls, are valid."""
        return self.has_spike

    @staticmethod
    def build(prior: Shrinkage) -> "PriorScales":
        if isinstance(prior, Horseshoe):
            return HorseshoeScales(prior) if prior.slab is None else SlabScales(prior)
        return (
            LatentScales(prior)
            if isinstance(prior.get_family(), LatentFamily)
            else FamilyScales(prior)
        )

    @property
    def scalars(self) -> ScalarBlock:
        return ScalarBlock.build(self.prior.get_hyperparameters())

    @property
    def free_tau(self) -> bool:
        return isinstance(next(iter(self.prior.get_hyperparameters().values())), ScalarPrior)

    def compute_log_tau(self, hyper: Array) -> Array:
        name = next(iter(self.prior.get_hyperparameters()))
        return self.prior.power * jnp.log(self.scalars.constrain(hyper)[name])

    def rescale_tau(self, hyper: Array, log_factor: Any) -> Array:
        """With a free tau multiplied by a factor, or about that if its prior has bounds."""
        return hyper.at[0].add(log_factor / self.prior.power) if self.free_tau else hyper

    def compute_log_likelihood(self, hyper: Array, locals_: Array, x: Array) -> Array:
        """The normal log density of x, up to a constant."""
        log_variances = self.compute_log_variances(hyper, locals_)
        return -total(log_variances + (x * jnp.exp(-log_variances / 2)) ** 2) / 2

    def compute_log_density(self, hyper: Array, locals_: Array, x: Array) -> Array:
        """Of the hyperparameters and x, given the locals."""
        return self.scalars.compute_log_prior(hyper) + self.compute_log_likelihood(
            hyper, locals_, x
        )

    def _update_hyperparameters(
        self, key: Array, hyper: Array, log_likelihood_fn: Callable[[Array], Array], count: int,
        block: slice = slice(None),
    ) -> Array:  # fmt: skip
        """Random-walk steps, for hyperparameters about which `count` coefficients inform."""
        if not (size := len(hyper[block])):
            return hyper
        proposal = Proposal.isotropic(size, jnp.asarray(2 / math.sqrt(count + 1), hyper.dtype))
        return self.scalars.update(key, hyper, log_likelihood_fn, proposal, block=block)

    def inflate_prior_variances(self, state: State, log_deviation: Array, chosen: Array) -> State:
        """With about this prior deviation for the `chosen` coefficients, if the prior allows it."""
        increase = jnp.maximum(log_deviation - self.compute_log_tau(state["hyper"]), 0) * jnp.all(
            chosen
        )
        return state | {"hyper": self.rescale_tau(state["hyper"], increase)}

    def estimate_log_local_prior(self, state: State) -> Any:
        """Roughly the log prior of the locals, up to a constant."""
        log_deviations = self.compute_log_variances(state["hyper"], state["locals"]) / 2
        return -total(jnp.abs(log_deviations - self.compute_log_tau(state["hyper"])))

    def compute_log_deviations(self, hyper: Array, log_scales: Array) -> Array:
        """The prior deviations for block scales s = log(tau l), which only a slab changes."""
        return log_scales

    @abc.abstractmethod
    def draw_block_scales(self, key: Array, hyper: Array, locals_: Array, x: Array) -> Array:
        """s, given the locals and x."""

    @abc.abstractmethod
    def draw_block_locals(self, key: Array, hyper: Array, log_scales: Array, x: Array) -> Array:
        """The locals, given s and x."""

    @abc.abstractmethod
    def convert_to_log_scales(self, normals: Array, uniforms: Array) -> Array:
        """Draws of log l from its prior."""

    @abc.abstractmethod
    def compute_log_scale_density(self, log_locals: Array) -> Array:
        """The normalised log prior of log l."""

    def compute_block_log_prior(self, hyper: Array, log_scales: Array, x: Array) -> Array:
        """Of each s and x, less the normal log density of x given s."""
        return self.compute_log_scale_density(log_scales - self.compute_log_tau(hyper))

    @abc.abstractmethod
    def compute_log_variances(self, hyper: Array, locals_: Array) -> Array: ...

    @abc.abstractmethod
    def initialize_locals(self, key: Array, hyper: Array, x: Array) -> Array:
        """A start that is plausible given x."""

    def draw_locals(self, key: Array, hyper: Array, x: Array) -> Array:
        """An exact draw given x, unless the family keeps latents."""
        return self.initialize_locals(key, hyper, x)

    @abc.abstractmethod
    def draw_candidates(self, key: Array, state: State, norms: Array) -> tuple[Array, Any]:
        """The locals and some independent draws, stacked, with their log prior less the draws'."""

    @abc.abstractmethod
    def update(self, key: Array, state: State, x: Array) -> State:
        """The hyperparameters and the locals, given x."""


class FamilyScales(PriorScales):
    """The locals are log V. They are integrated out and drawn again, as those of errors are.

    A family need not have a mixing density. So a block's scales are auxiliary variables, which
    given x are distributed as under a Cauchy prior. The ratio of the two densities of x corrects
    for that.
    """

    def _build_family(self, hyper: Array) -> Any:
        return self.prior.get_family(self.scalars.constrain(hyper))

    def compute_log_variances(self, hyper: Array, locals_: Array) -> Array:
        return 2 * self.compute_log_tau(hyper) + locals_

    def initialize_locals(self, key: Array, hyper: Array, x: Array) -> Array:
        return -log(
            self._build_family(hyper).draw_precisions(
                key, x * jnp.exp(-self.compute_log_tau(hyper))
            )
        )

    def draw_candidates(self, key: Array, state: State, norms: Array) -> tuple[Array, Any]:
        family, current = self._build_family(state["hyper"]), state["locals"][None]
        if not self.has_spike:
            return current, 0
        draws = family.sample_variances(key, (_CANDIDATE_COUNT, len(norms))).astype(norms.dtype)
        return jnp.concatenate([current, log(draws)]), 0

    def update(self, key: Array, state: State, x: Array) -> State:
        def compute_log_likelihood(hyper: Array) -> Array:
            log_tau = self.compute_log_tau(hyper)
            density = self._build_family(hyper).total_log_density(x * jnp.exp(-log_tau), None)
            return density - len(x) * log_tau

        keys = streams.split(key, 2)
        hyper = self._update_hyperparameters(
            keys[0], state["hyper"], compute_log_likelihood, len(x)
        )
        return {"hyper": hyper, "locals": self.initialize_locals(keys[1], hyper, x)}

    def draw_block_scales(self, key: Array, hyper: Array, locals_: Array, x: Array) -> Array:
        exponentials = -jnp.log(streams.uniform(key, x.shape, x.dtype))
        return jnp.log((jnp.exp(2 * self.compute_log_tau(hyper)) + x * x) / (2 * exponentials)) / 2

    def draw_block_locals(self, key: Array, hyper: Array, log_scales: Array, x: Array) -> Array:
        return self.initialize_locals(key, hyper, x)

    def convert_to_log_scales(self, normals: Array, uniforms: Array) -> Array:
        return -jnp.log(jnp.abs(normals))

    def compute_log_scale_density(self, log_locals: Array) -> Array:
        return math.log(2 / math.pi) / 2 - log_locals - jnp.exp(-2 * log_locals) / 2

    def compute_block_log_prior(self, hyper: Array, log_scales: Array, x: Array) -> Array:
        standardised = x * jnp.exp(-self.compute_log_tau(hyper))
        ratio = self._build_family(hyper).log_density(standardised) + jnp.log1p(standardised**2)
        return super().compute_block_log_prior(hyper, log_scales, x) + ratio


class LatentScales(FamilyScales):
    """The locals are the latents of a family that has no exact draw of them."""

    @property
    def can_jump(self) -> bool:
        return False

    def compute_log_variances(self, hyper: Array, locals_: Array) -> Array:
        return 2 * self.compute_log_tau(hyper) + self._build_family(hyper).compute_log_variances(
            locals_
        )

    def initialize_locals(self, key: Array, hyper: Array, x: Array) -> Array:
        return self._build_family(hyper).initialize_latents(
            x * jnp.exp(-self.compute_log_tau(hyper))
        )

    def draw_candidates(self, key: Array, state: State, norms: Array) -> tuple[Array, Any]:
        draws = self._build_family(state["hyper"]).sample_latents(
            key, (_CANDIDATE_COUNT, len(norms)), norms.dtype
        )
        return jnp.concatenate([state["locals"][None], draws.swapaxes(0, 1)]), 0

    def update(self, key: Array, state: State, x: Array) -> State:
        keys, latents = streams.split(key, 2), state["locals"]
        compute = functools.partial(self.compute_log_likelihood, locals_=latents, x=x)
        hyper = self._update_hyperparameters(keys[0], state["hyper"], compute, len(x))
        x = x * jnp.exp(-self.compute_log_tau(hyper))
        return {
            "hyper": hyper,
            "locals": self._build_family(hyper).update_latents(keys[1], latents, x),
        }


def _compute_half_cauchy_density(log_value: Array) -> Array:
    """The density of the logarithm of a standard half-Cauchy variable, up to a constant."""
    near = jnp.exp(-jnp.abs(log_value))
    return near / (1 + near * near)


class HorseshoeScales(PriorScales):
    """The locals are the logarithms of the half-Cauchy local scales."""

    def compute_log_variances(self, hyper: Array, locals_: Array) -> Array:
        return 2 * (self.compute_log_tau(hyper) + locals_)

    def initialize_locals(self, key: Array, hyper: Array, x: Array) -> Array:
        return log(1 + jnp.abs(x) * jnp.exp(-self.compute_log_tau(hyper)))

    def draw_locals(self, key: Array, hyper: Array, x: Array) -> Array:
        tau, slab = jnp.exp(self.compute_log_tau(hyper)), self.scalars.constrain(hyper).get("slab")
        precisions = draw_horseshoe_precisions(key, x / tau, 0 if slab is None else tau / slab)
        return jnp.where(x == 0, 0, -log(precisions) / 2)  # at zero the conditional is improper

    def inflate_prior_variances(self, state: State, log_deviation: Array, chosen: Array) -> State:
        log_scale = log_deviation - self.compute_log_tau(state["hyper"])
        return state | {"locals": jnp.where(chosen, log_scale, state["locals"])}

    def draw_candidates(self, key: Array, state: State, norms: Array) -> tuple[Array, Any]:
        """Half come from the prior, and half from the prior scaled to a borderline signal."""
        u, side = streams.uniform(key, (2, _CANDIDATE_COUNT, len(norms)), norms.dtype)
        wide = (
            math.log(_BORDERLINE_DEVIATION) - log(norms) / 2 - self.compute_log_tau(state["hyper"])
        )
        wide = jnp.where(norms > 0, wide, 0)
        draws = materialize_result(log, sin_pi(u / 2) / sin_pi((1 - u) / 2)) + jnp.where(
            side < 0.5, 0, wide
        )
        locals_ = materialize_result(jnp.concatenate, [state["locals"][None], draws])
        return locals_, -materialize_result(
            log,
            1
            + _compute_half_cauchy_density(locals_ - wide) / _compute_half_cauchy_density(locals_),
        )

    def update(self, key: Array, state: State, x: Array) -> State:
        keys, hyper = streams.split(key, 2), state["hyper"]
        locals_ = self._update_locals_by_random_walk(keys[0], hyper, state["locals"], x)
        if not self.free_tau:
            return {"locals": locals_}
        # tau with each product tau l_j held fixed, which complements the collapsed move.
        products = locals_ + self.compute_log_tau(hyper)

        def compute_log_density(first: Array) -> Array:
            moved = hyper.at[0].set(first)
            return self.scalars.compute_log_prior(moved) + total(
                log(_compute_half_cauchy_density(products - self.compute_log_tau(moved)))
            )

        hyper = hyper.at[0].set(run_newton_move(keys[1], compute_log_density, hyper[0]))
        return {"hyper": hyper, "locals": products - self.compute_log_tau(hyper)}

    def draw_block_scales(self, key: Array, hyper: Array, locals_: Array, x: Array) -> Array:
        return locals_ + self.compute_log_tau(hyper)

    def draw_block_locals(self, key: Array, hyper: Array, log_scales: Array, x: Array) -> Array:
        return log_scales - self.compute_log_tau(hyper)

    def convert_to_log_scales(self, normals: Array, uniforms: Array) -> Array:
        return jnp.log(sin_pi(uniforms / 2) / sin_pi((1 - uniforms) / 2))

    def compute_log_scale_density(self, log_locals: Array) -> Array:
        return math.log(2 / math.pi) - jnp.logaddexp(log_locals, -log_locals)

    def move_with_tau(self, state: State, first: Array, norms: Array) -> tuple[State, Array]:
        """The scales with tau's coordinate at `first`, and their log prior with its Jacobian.

        Variances that the data cannot see follow tau^2, and those of clear signals stay. With s
        their ratio to a threshold, (exp(s) - 1) / tau^2 is held fixed.
        """
        hyper, log_tau = state["hyper"].at[0].set(first), self.compute_log_tau(state["hyper"])
        shift = self.compute_log_tau(hyper) - log_tau
        ratios = norms * jnp.exp(2 * (log_tau + state["locals"])) / _FIXED_VARIANCE_THRESHOLD**2
        ratios = jnp.clip(ratios, 1e-20, 1e20)
        growth = -jnp.expm1(-ratios) * jnp.expm1(2 * shift)
        factors = 1 + jnp.log1p(growth) / ratios
        locals_ = state["locals"] + log(factors) / 2 - shift
        slopes = jnp.exp(2 * shift) / (factors * (1 + growth))
        density = self.scalars.compute_log_prior(hyper) + total(
            log(_compute_half_cauchy_density(locals_) * slopes)
        )
        return {"hyper": hyper, "locals": locals_}, density

    def _update_locals_by_random_walk(
        self, key: Array, hyper: Array, locals_: Array, x: Array
    ) -> Array:
        """One step for each, which serves the large signals that few candidates suit."""
        z, u = streams.normal_and_uniform(key, x.shape, x.shape, x.dtype)
        both = jnp.stack([locals_, locals_ + 1.5 * z])
        log_variances = self.compute_log_variances(hyper, both)
        penalties = (log_variances + (x * jnp.exp(-log_variances / 2)) ** 2) / 2
        old, new = _compute_half_cauchy_density(both)
        return jnp.where(u * old < new * jnp.exp(penalties[0] - penalties[1]), both[1], locals_)


class SlabScales(HorseshoeScales):
    proportional: ClassVar[bool] = False

    def compute_log_variances(self, hyper: Array, locals_: Array) -> Array:
        plain = super().compute_log_variances(hyper, locals_)
        slab = 2 * jnp.log(self.scalars.constrain(hyper)["slab"])
        return jnp.minimum(plain, slab) - log(1 + jnp.exp(-jnp.abs(plain - slab)))

    def compute_log_deviations(self, hyper: Array, log_scales: Array) -> Array:
        return self.compute_log_variances(hyper, log_scales - self.compute_log_tau(hyper)) / 2

    def update(self, key: Array, state: State, x: Array) -> State:
        keys = streams.split(key, 2)
        moved = {"hyper": state["hyper"]} | super().update(keys[0], state, x)
        if "slab" not in self.scalars.names:
            return moved

        compute = functools.partial(self.compute_log_likelihood, locals_=moved["locals"], x=x)
        count, last = min(len(x), 20), slice(-1, None)
        hyper = self._update_hyperparameters(keys[1], moved["hyper"], compute, count, last)
        return moved | {"hyper": hyper}
