"""The contract between models and the engine."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import cast_floats, get_namespace, is_traced
from jsm.common.errors import InputError, make_unknown_name_error
from jsm.common.parameters import describe
from jsm.data.dataset import Data
from jsm.distributions.labels import align_prior, has_labels
from jsm.models.response import ResponseDistribution
from jsm.models.response import State as State
from jsm.runtime.programs import jit_with_disk_cache
from jsm_kernels import streams
from jsm_kernels.metropolis.proposal import Proposal

Update = Callable[[Array, State], Mapping[str, Any]]  # which returns the changed entries
Evaluate = Callable[[Callable[[Any], Any], Any], Any]

_compile = functools.cache(jit_with_disk_cache)


def evaluate_locally(function: Callable[[Any], Any], sampler: "Sampler") -> Any:
    """`function(sampler)`: traced if the sampler is, and otherwise compiled, with NumPy results."""
    if get_namespace(sampler) is jnp:
        return function(sampler)
    return jax.device_get(_compile(function)(sampler))


class KernelState(NamedTuple):
    """All of one chain's state, in its kernel's coordinates. `get_position` reads it."""

    entries: State


class Density(eqx.Module):
    """A posterior density over `entries`, which are unconstrained real arrays."""

    @abc.abstractmethod
    def compute_log_density(self, entries: State) -> Array:
        """Up to a constant."""

    @abc.abstractmethod
    def constrain(self, entries: State) -> State:
        """A draw, with any latents that the entries hold."""

    @abc.abstractmethod
    def unconstrain(self, draw: State) -> State: ...

    @abc.abstractmethod
    def draw_initial_entries(self, key: Array) -> State: ...

    @property
    def optional_names(self) -> tuple[str, ...]:
        """Those in a draw that `unconstrain` does not need."""
        return ()


class Model(ResponseDistribution):
    """A likelihood and its priors. It holds no data."""

    @abc.abstractmethod
    def bind(
        self, data: Any, searching: bool = True, evaluate: Evaluate = evaluate_locally
    ) -> "Sampler":
        """Set up a sampler. The model and data are both NumPy or both JAX, in one dtype.

        Args:
            searching: False leaves out the mode search, for data of which `can_skip_search` holds.
            evaluate: Runs the part of set-up that needs JAX, as `evaluate(function, sampler)`.
        """

    def build_density(self, sampler: "Sampler", data: Any) -> Density:
        """For a sampler that `bind` made from these data. Raises if there is no closed form."""
        raise NotImplementedError

    @property
    def can_split_rows(self) -> bool:
        return False

    def are_values_valid(self, data: Any) -> Any:
        """False for traced data whose values `check` would reject."""
        return data.is_valid if isinstance(data, Data) else True

    def can_skip_search(self, data: Any) -> bool:
        """Whether `bind` has a mode search that changes nothing for these NumPy inputs."""
        return False

    def resolve(self, data: Any) -> Self:
        """The model with its default priors made explicit, as they are scaled from `data`."""
        return self

    def check(self, data: Any, dtype: Any) -> None:
        """Raise `InputError` if the model cannot use these values in `dtype`."""

    def check_existence(self, data: Any) -> None:
        """Raise any `InputError` that `bind` raises on NumPy inputs, and cannot when traced."""

    def convert(self, data: Any, dtype: Any, xp: Any) -> tuple[Self, Any]:
        """This model and the data, as arrays of the namespace `xp` in one floating type."""
        aligned = {
            field.name: align_prior(prior, field.name, self.get_prior_labels(field.name, data))
            for field in dataclasses.fields(self)
            if has_labels(prior := getattr(self, field.name))
        }
        model = dataclasses.replace(self, **aligned) if aligned else self
        model = jax.tree.map(lambda leaf: xp.asarray(leaf, dtype), model)
        return model, convert_data(data, dtype, xp)

    def get_prior_labels(self, name: str, data: Data) -> Sequence[str] | None:
        """The names of the entries that the prior in the field `name` covers, if they have any."""
        return data.labels.columns

    def check_and_convert(self, data: Data) -> tuple[Self, Data]:
        """For `resolve`: in NumPy's float64 if they have values, and otherwise as traced."""
        if is_traced(self, data):
            return self.convert(data, jnp.result_type(*jax.tree.leaves(data), float), jnp)
        self.check(data, np.float64)
        return self.convert(data, np.float64, np)

    @property
    def adjusts_draws(self) -> bool:
        """Whether results come from `adjust_draws`, and not from the sampled posterior itself."""
        return False

    def disable_adjustment(self) -> Self:
        return self

    def adjust_draws(self, draws: State, data: Any) -> State:
        """Of all chains together, for a model with explicit priors."""
        return draws

    def get_element_names(self, data: Any) -> dict[str, list[str]]:
        """Names for the elements of vector parameters."""
        return {}

    def residuals(self, means: Mapping[str, np.ndarray], data: Any) -> np.ndarray | None:
        """Each row's residual at the posterior means, if the model has residuals."""
        return None

    def describe(self) -> dict[str, str]:
        """Each part of the model, in a line."""
        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: describe(part)
            for name, part in parts.items()
            if part is not None and part is not False
        }

    def label_data(self, data: Any) -> Any:
        """The data as a fit holds them, with a response of classes turned into codes."""
        return data

    def describe_response(self, data: Any) -> dict[str, str]:
        return {}

    def list_result_notes(self, draws: Any, rows: Any, data: Any) -> list[str]:
        """What a user should know that only the draws and the rows' summaries show."""
        return []


class Sampler(eqx.Module):
    """A model bound to data: everything that the engine asks about one chain.

    A state is a dict of arrays in the sampler's own coordinates. A draw is what users see.
    """

    model: eqx.AbstractVar[Model]

    @abc.abstractmethod
    def init(self, key: Array, chain: Array) -> State:
        """A random start for chain number `chain`, dispersed more widely than the posterior."""

    @abc.abstractmethod
    def list_updates(self) -> dict[str, Update]:
        """The sweep's updates, in order."""

    @abc.abstractmethod
    def bind_data(self, data: Any) -> Self:
        """On other values of its data. A state stands for the same draw under both."""

    @abc.abstractmethod
    def get_transient_arrays(self) -> list[Any]:
        """The subtrees that hold the data or only start chains. The rest is the preconditioner."""

    @property
    def has_clipped_responses(self) -> bool:
        """Whether set-up moved some responses, which `bind_data` does not."""
        return False

    def allow_new_data(self) -> Self:
        """Without the moves that hold only for the first data. Raises if the sweep needs them."""
        return self

    @abc.abstractmethod
    def get_stored_shapes(self, keep: tuple[str, ...]) -> State:
        """Of the entries that a draw is made from. `keep` names per-row values to include."""

    @abc.abstractmethod
    def convert_state_to_draw(self, key: Array, state: State, keep: tuple[str, ...]) -> State:
        """The draw that a state stands for."""

    @abc.abstractmethod
    def convert_draw_to_state(self, key: Array, draw: State) -> State:
        """A state that stands for a draw."""

    @abc.abstractmethod
    def compute_row_values(self, state: State) -> State:
        """Per-row values to summarise. The engine asks only just after a sweep."""

    @property
    @abc.abstractmethod
    def workspace_size(self) -> int:
        """About how many numbers one chain's sweep holds at once."""

    def get_latents(self, state: State) -> State:
        """The latent variables that a state holds, named like the draws."""
        return {}

    def redraw_latents(self, key: Array, state: State) -> State:
        """An exact draw of the rows' latents that the sweep reads before it redraws them.

        They are stale after a move that integrates them out. Any without such a draw are omitted.
        """
        return {}

    def redraw_local_scales(self, key: Array, state: State) -> State:
        """An exact draw of a shrinkage prior's local scales, which a draw does not hold."""
        return {}

    @property
    def needs_tuning(self) -> bool:
        """Whether to fit a proposal in warm-up. Only a `TunedSampler` can say yes."""
        return False

    def with_moves(self, moves: str) -> Self:
        """For a sampler whose sweep depends on that setting."""
        return self

    @property
    def warmup_sweeps(self) -> int:
        """The default length of a warm-up that tunes nothing."""
        return 500

    @property
    def log_mass_noise(self) -> float | None:
        """How far `estimate_log_mass` varies within one mode; None without such an estimate."""
        return None

    def estimate_log_mass(self, state: State) -> Array:
        """Roughly that of the mode around a state, by which an untuned warm-up rescues chains."""
        raise NotImplementedError

    @property
    def path_variable_names(self) -> tuple[str, ...]:
        """The names in `keep` that a fit stores for a random sample of the draws, for bands."""
        return ()

    def has_random_starts(self) -> bool:
        """In every parameter. Groups that all start alike cannot show that they remember it."""
        return True

    @property
    def depends_on_search(self) -> bool:
        """Whether the mode search changed the starts, the default priors or the moves."""
        return False

    def has_revised_defaults(self, given: Any, data: Data) -> bool:
        """Whether a default of the `given` model has another value than in format 1 checkpoints."""
        return False

    @property
    def min_start_count(self) -> int:
        """How many chains it takes to start in each of the modes that no move crosses."""
        return 1

    def get_nonconstant_names(self) -> list[str]:
        """The draws for which standing still would mean a stuck chain, and not a point mass."""
        return []

    def list_notes(self, data: Any) -> list[str]:
        """What a user should know about this fit."""
        return []

    def get_state_shapes(self) -> State:
        return _initialize_state.eval_shape(self)

    def get_row_arrays(self) -> list[Any]:
        """The leaves whose last axis is the rows, if the likelihood is a plain sum over them."""
        return []

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        return eqx.tree_at(type(self).get_row_arrays, self, replace_fn=function)

    def sweep(self, key: Array, state: State) -> State:
        """Apply each update once, in order."""
        updates = self.list_updates()
        keys = streams.split(key, len(updates))
        for i, (name, update) in enumerate(updates.items()):
            state = state | validate_and_cast_update(name, update(keys[i], dict(state)), state)
        return state


class TunedSampler(Sampler):
    """A sampler whose Metropolis steps use a proposal that warm-up fits to its draws.

    Its stored entries are real vectors, which joined in order make a position.
    """

    @property
    @abc.abstractmethod
    def initial_proposal_size_and_scale(self) -> tuple[int, Array]:
        """How many leading coordinates the sweep moves by Metropolis, and their rough deviation."""

    @abc.abstractmethod
    def with_proposal(self, proposal: Proposal, fitted: Array) -> Self: ...

    @property
    def first_proposal(self) -> Proposal | None:
        """One that is good before any draws, so that warm-up can make marginal moves."""
        return None

    def build_initial_proposal(self) -> Proposal:
        return Proposal.isotropic(*self.initial_proposal_size_and_scale)

    def flatten_state(self, state: State) -> Array:
        return jnp.concatenate([state[name] for name in self.get_stored_shapes(())], axis=-1)


def bind_updates(data: Any, *steps: tuple[str, Callable[..., Any], Any]) -> dict[str, Update]:
    """Each step is a name, a function `(key, state, data)`, and whether the sweep includes it."""

    def bind(update: Callable[..., Any]) -> Update:
        return lambda key, state: update(key, state, data)

    return {name: bind(update) for name, update, is_used in steps if is_used}


def check_keep(keep: Sequence[str], allowed: Collection[str]) -> None:
    for name in set(keep) - set(allowed):
        raise make_unknown_name_error("name in keep", name, allowed)


def convert_data(data: Any, dtype: Any, xp: Any) -> Any:
    return data.cast(dtype, xp) if isinstance(data, Data) else cast_floats(data, dtype, xp)


@jax.jit  # so that it is traced once for all samplers of a kind
def _initialize_state(sampler: Sampler) -> State:
    return sampler.init(jax.random.key(0), jnp.int32(0))


def validate_and_cast_update(update: str, changes: Mapping[str, Any], state: State) -> State:
    """Give an update's results the state's own types, so that nothing compiles twice."""
    converted = {}
    for name, value in changes.items():
        value, old = jnp.asarray(value), state[name]
        if value.shape != old.shape:
            raise InputError(
                f"update {update!r} gives {name!r} shape {value.shape}, not {old.shape}"
            )
        if not jnp.can_cast(value.dtype, old.dtype, "same_kind"):
            raise InputError(
                f"update {update!r} gives {name!r} type {value.dtype}, but it starts as {old.dtype}"
            )
        converted[name] = value.astype(old.dtype)
    return converted
