"""A posterior as a log density over real vectors, for other people's samplers and optimisers."""

from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.errors import InputError
from jsm.families import Family
from jsm.families.stable import LatentFamily
from jsm.models.base import Density, State
from jsm.models.marginal import MarginalSampler
from jsm.models.shrinkage.scales import HorseshoeScales, PriorScales

_LOCALS = "log_local_scales"


def check_closed_density(*families: Family | None) -> None:
    for family in (each for each in families if isinstance(each, LatentFamily)):
        raise InputError(
            f"{type(family).__name__} has no closed-form density, so the model has no log density "
            "to build; use jsm.build_gibbs_kernel, or a family such as StudentT"
        )


@final
class MarginalDensity(Density):
    """Of a regression or a categorical model, with the rows' latents integrated out.

    Shrunk coefficients are over their prior scale, which avoids a funnel. A horseshoe has no
    closed-form density, so it adds its local scales.
    """

    sampler: MarginalSampler
    prior: PriorScales | None  # of any shrunk coefficients
    nan_if_invalid: Array

    def __check_init__(self) -> None:
        check_closed_density(None if self.prior is None else self.prior.prior.get_family())

    def _compute_log_units(self, entries: State) -> Array:
        """Of the state's shrunk coefficients over those of a position."""
        assert self.prior is not None
        compute = jnp.vectorize(self.prior.compute_log_variances, signature="(h),(p)->(p)")
        locals_ = entries.get("locals", jnp.zeros_like(entries["shrunk"]))
        log_unit = self.sampler.posterior.compute_shrunk_log_unit(entries)
        return compute(entries["hyper"], locals_) / 2 + log_unit

    def _convert_to_state(self, entries: State) -> State:
        state = {name: x for name, x in entries.items() if name != "locals"}
        if self.prior is not None:
            state["shrunk"] *= jnp.exp(self._compute_log_units(entries))
        return state

    def _convert_from_state(self, state: State) -> State:
        names = [*self.sampler.get_stored_shapes(())]
        entries = {
            n: state[n] for n in names + ["locals"] * isinstance(self.prior, HorseshoeScales)
        }
        if self.prior is not None:
            entries["shrunk"] *= jnp.exp(-self._compute_log_units(entries))
        return entries

    def _compute_shrunk_log_prior(self, z: Array, hyper: Array, locals_: Array) -> Array:
        assert self.prior is not None
        if (family := self.prior.prior.get_family(self.prior.scalars.constrain(hyper))) is None:
            terms = self.prior.compute_log_scale_density(locals_) - z * z / 2
        else:
            terms = family.log_density(z)
        return jnp.sum(terms) + self.prior.scalars.compute_log_prior(hyper)

    def compute_log_density(self, entries: State) -> Array:
        posterior, state = self.sampler.posterior, self._convert_to_state(entries)
        density = posterior.compute_marginal_density(posterior.flatten_state(state), state)
        if self.prior is not None:
            compute = jnp.vectorize(self._compute_shrunk_log_prior, signature="(p),(h),(p)->()")
            z = entries["shrunk"]
            density += jnp.sum(compute(z, entries["hyper"], entries.get("locals", z)))
        return density + self.nan_if_invalid

    def constrain(self, entries: State) -> State:
        state = self._convert_to_state(entries)
        draw = self.sampler.convert_state_to_draw(jax.random.key(0), state, ())
        if "locals" in entries:  # with any classes last, as in beta
            draw[_LOCALS] = entries["locals"].T.reshape(-1, *draw["beta"].shape[1:])
        return draw

    def unconstrain(self, draw: State) -> State:
        parameters = {name: x for name, x in draw.items() if name != _LOCALS}
        state = self.sampler.convert_draw_to_state(jax.random.key(0), parameters)
        if _LOCALS in draw:
            state["locals"] = draw[_LOCALS].T.reshape(state["locals"].shape)
        return self._convert_from_state(state)

    @property
    def optional_names(self) -> tuple[str, ...]:
        return (_LOCALS,)

    def draw_initial_entries(self, key: Array) -> State:
        return self._convert_from_state(self.sampler.init(key, jnp.int32(0)))
