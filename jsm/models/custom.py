"""Models made of a user's own updates."""

import math
from collections.abc import Callable, Mapping
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import cast_floats, get_namespace
from jsm.common.errors import InputError, make_unknown_name_error
from jsm.data.dataset import Data
from jsm.models.base import Model, Sampler, State, Update, validate_and_cast_update
from jsm.models.state_trees import StateTree, is_array_literal
from jsm_kernels import streams

Init = Callable[[Array, Any], Any]
UserUpdate = Callable[[Array, Any, Any], Any]

_PROBE = (8, 32)  # chains and sweeps, enough for Metropolis steps to show their target


def sweep(init: Any, /, **updates: Any) -> Model:
    """Make a model that applies `updates` in order.

    Args:
        init: A function `(key, data) -> state`, or one starting state for all chains. A state is
            any pytree of arrays, and usually a dict.
        **updates: Functions `(key, state, data)` that return the changed entries of a dict state,
            or else a whole state. A list of names under `store` selects the entries to store.

    `data` may be any pytree of arrays. If it is a `jsm.Data`, then an entry with one value for
    each row is summarised, and stored only if `keep` names it.
    """
    store = None if callable(updates.get("store")) else updates.pop("store", None)
    if store is not None:
        store = (store,) if isinstance(store, str) else store
        if not isinstance(store, list | tuple) or not all(isinstance(x, str) for x in store):
            raise InputError(f"store must be a list of names of the state's entries, not {store!r}")
        store = tuple(store)
    if not updates or not all(map(callable, updates.values())):
        raise InputError("a sweep needs updates, each a function (key, state, data) -> dict")
    if callable(init):
        return Sweep(None, init, tuple(updates.items()), store)
    try:
        start = jax.tree.map(_as_array, _as_dict(init), is_leaf=is_array_literal)
    except (TypeError, ValueError):
        raise InputError(
            "init must be a function (key, data) -> dict, or a dict of starting values"
        ) from None
    return Sweep(start, None, tuple(updates.items()), store)


def _as_dict(state: Any) -> Any:
    return dict(state) if isinstance(state, Mapping) else state


def _as_array(value: Any) -> Any:
    """A start of 0 stands for a real number. To count, start from a NumPy or JAX integer."""
    if hasattr(value, "dtype"):
        return value
    array = get_namespace(value).asarray(value)
    return array if array.dtype == bool else array.astype(float)


def _convert_to_threefry_key(key: Array) -> Array:
    """As a key of JAX's usual kind, which every function of `jax.random` accepts."""
    return jax.random.wrap_key_data(jax.random.key_data(streams.philox(key)), impl="threefry2x32")


class Sweep(Model):
    start: Any
    init: Init | None = eqx.field(static=True)
    updates: tuple[tuple[str, UserUpdate], ...] = eqx.field(static=True)
    store: tuple[str, ...] | None = eqx.field(default=None, static=True)

    def bind(self, data: Any, searching: bool = True, evaluate: Any = None) -> "SweepSampler":
        trees = []
        key = jax.eval_shape(jax.random.key, 0)
        jax.eval_shape(lambda *inputs: trees.append(Sweep.draw_start(*inputs)[0]), self, key, data)
        return SweepSampler(self, data, trees[0])

    def draw_start(self, key: Array, data: Any) -> tuple[StateTree, State]:
        start = self.init(_convert_to_threefry_key(key), data) if self.init else self.start
        tree = StateTree.build(start)
        if not (state := tree.flatten(start, "init")):
            raise InputError(f"init must return a dict of arrays, not {start!r}")
        return tree, {name: jnp.asarray(value) for name, value in state.items()}

    def check(self, data: Any, dtype: Any) -> None:
        if isinstance(data, Data):
            data.check(dtype)

    def convert(self, data: Any, dtype: Any, xp: Any) -> tuple["Sweep", Any]:
        return cast_floats(self, dtype, xp), super().convert(data, dtype, xp)[1]

    def probe(self, data: Any) -> list[Array]:
        """Sums of the states of short chains with fixed keys, by which to know this model."""

        def run(sampler: SweepSampler) -> State:
            def step(carry: tuple[State, State], key: Array) -> tuple[Any, None]:
                state = sampler.sweep(key, carry[0])
                return (state, jax.tree.map(jnp.add, carry[1], state)), None

            def chain(sums: State, key: Array) -> tuple[State, None]:
                keys = streams.split(key, _PROBE[1] + 1)
                return jax.lax.scan(step, (sampler.init(keys[0]), sums), keys[1:])[0][1], None

            zeros = {name: jnp.zeros(x.shape) for name, x in sampler.get_state_shapes().items()}
            return jax.lax.scan(chain, zeros, streams.split(jax.random.key(0), _PROBE[0]))[0]

        model, data = self.convert(data, float, jnp)
        return jax.tree.leaves(jax.jit(run)(model.bind(data)))

    def describe(self) -> dict[str, str]:
        return {"updates": ", ".join(name for name, _ in self.updates)}

    def has_likelihood(self, data: Any) -> bool:
        return False


class SavedSweep(Model):
    """What a file keeps of a sweep, whose updates are code."""

    updates: str = eqx.field(static=True)

    def bind(self, data: Any, searching: bool = True, evaluate: Any = None) -> Sampler:
        raise InputError("a saved fit does not hold the code of a sweep; use the sweep itself")

    def describe(self) -> dict[str, str]:
        return {"updates": self.updates}

    def has_likelihood(self, data: Any) -> bool:
        return False


@final
class SweepSampler(Sampler):
    model: Sweep
    data: Any
    tree: StateTree = eqx.field(static=True)

    def init(self, key: Array, chain: Any = None) -> State:
        arrays = self.model.draw_start(key, self.data)[1]
        floats = [x for x in jax.tree.leaves(self.data) if jnp.issubdtype(x.dtype, jnp.floating)]
        dtype = jnp.result_type(*floats, float)
        return {
            name: x.astype(dtype if jnp.issubdtype(x.dtype, jnp.floating) else x.dtype)
            for name, x in arrays.items()
        }

    def list_updates(self) -> dict[str, Update]:
        tree = self.tree

        def adapt(name: str, update: UserUpdate) -> Update:
            return lambda key, state: tree.flatten(
                update(_convert_to_threefry_key(key), tree.unflatten(state), self.data),
                f"update {name!r}",
            )

        return {name: adapt(name, update) for name, update in self.model.updates}

    def bind_data(self, data: Any) -> "SweepSampler":
        return SweepSampler(self.model, data, self.tree)

    def get_transient_arrays(self) -> list[Any]:
        return [self.model, self.data]

    def has_random_starts(self) -> bool:
        starts = _draw_two_starts(self)
        moving = set(self.get_nonconstant_names()) & set(self.get_stored_shapes(()))
        return all(np.ptp(starts[name], axis=0).all() for name in moving)

    def get_nonconstant_names(self) -> list[str]:
        def written(sampler: "SweepSampler", state: State) -> State:
            key, updates = jax.random.key(0), sampler.list_updates().items()
            changes = [
                validate_and_cast_update(name, each(key, dict(state)), state)
                for name, each in updates
            ]
            return {name: value for each in changes for name, value in each.items()}

        shapes = jax.eval_shape(written, self, self.get_state_shapes())
        return [name for name, entry in shapes.items() if jnp.issubdtype(entry.dtype, jnp.floating)]

    def _per_row(self, state: State) -> list[str]:
        if not isinstance(self.data, Data):
            return []
        rows, columns = self.data.X.shape
        if rows in (columns, columns + self.data.intercept):  # coefficients would look the same
            return []
        internal = self.tree.internal_names
        return [name for name, x in state.items() if x.shape == (rows,) and name not in internal]

    def get_stored_shapes(self, keep: tuple[str, ...]) -> State:
        shapes = self.get_state_shapes()
        if self.model.store is None:
            names = set(shapes) - set(self._per_row(shapes)) - self.tree.internal_names
        else:
            names = self._select_names(self.model.store, "store")
        names |= self._select_names(keep, "keep")
        return {name: entry for name, entry in shapes.items() if name in names}

    def _select_names(self, paths: tuple[str, ...], argument: str) -> set[str]:
        """The arrays at or below these paths."""
        internal = self.tree.internal_names
        names = [name for name in self.get_state_shapes() if name not in internal]
        below = {path: [n for n in names if f"{n}.".startswith(f"{path}.")] for path in paths}
        for path in (path for path in paths if not below[path]):
            raise make_unknown_name_error(f"name in {argument}", path, names)
        return {name for each in below.values() for name in each}

    def convert_state_to_draw(self, key: Array, state: State, keep: tuple[str, ...]) -> State:
        return {name: state[name] for name in self.get_stored_shapes(keep)}

    def convert_draw_to_state(self, key: Array, draw: State) -> State:
        state = self.init(key)
        return state | {name: value.astype(state[name].dtype) for name, value in draw.items()}

    def compute_row_values(self, state: State) -> State:
        return {name: state[name].astype(self.data.y.dtype) for name in self._per_row(state)}

    @property
    def workspace_size(self) -> int:
        return sum(
            math.prod(x.shape) for x in jax.tree.leaves((self.data, self.get_state_shapes()))
        )


@jax.jit
def _draw_two_starts(sampler: SweepSampler) -> State:
    return jax.vmap(sampler.init)(streams.split(jax.random.key(0), 2))
