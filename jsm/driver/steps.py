"""The compiled steps of the host-side driver. Each is written for one member of a `Layout`."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.sharding import PartitionSpec

from jsm.engine import plan
from jsm.engine.chains import Chains, convert_states_to_draws, run_iterations
from jsm.engine.layout import SHARED, Layout
from jsm.engine.plan import Phase, RunKeys
from jsm.engine.tuning import Tuning, build_initial_tuning
from jsm.models.base import Sampler, State
from jsm.runtime.programs import jit_with_disk_cache

Function = Callable[..., Any]

# The axis at which each part has its chains.
CHAIN_AXES: Any = Chains(0, 0, SHARED, SHARED, 0, 0, 0, 1)  # type: ignore[arg-type]
STORE_AXES = 1


def _step(takes: Any, gives: Any, static: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Make a program of `function(*each, *shared)`, whose `each` and results have an axis of
    members. `takes` and `gives` are their chain axes."""

    def decorate(function: Function) -> Function:
        def spread(each: tuple, shared: tuple, *, layout: Layout, **options: Any) -> Any:
            def on_one_device(each: tuple, shared: tuple) -> Any:
                def one(own: tuple) -> Any:
                    return function(*own, *shared, **options)

                if len(jax.tree.leaves(each)[0]) > 1:
                    return jax.vmap(one)(each)
                return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], each)))

            inputs = layout.specs(takes), PartitionSpec()
            return layout.spread(on_one_device, inputs, layout.specs(gives))(each, shared)

        spread.__name__ = spread.__qualname__ = function.__name__
        return jit_with_disk_cache(spread, (*static, "layout"))

    return decorate


@_step(SHARED, (0, SHARED), ("chains", "groups"))
def initialize_chains(
    key: Array, sampler: Sampler, *, chains: int, groups: int
) -> tuple[State, Tuning]:
    return plan.draw_initial_states(RunKeys.of(key), sampler, chains, groups), build_initial_tuning(
        sampler
    )


@_step((SHARED, SHARED, SHARED, 0), (CHAIN_AXES, SHARED), ("slots",))
def initialize_phase(
    key: Array, sampler: Sampler, tuning: Tuning, states: State, index: Array, phase: Phase,
    *, slots: int,
) -> tuple[Chains, Tuning]:  # fmt: skip
    return plan.initialize_phase(RunKeys.of(key), index, phase, sampler, tuning, states, slots)


@_step(
    (SHARED, SHARED, SHARED, CHAIN_AXES),
    (CHAIN_AXES, STORE_AXES, 0),
    ("capacity", "keep", "marginal"),
)
def run_chunk(
    key: Array, sampler: Sampler, tuning: Tuning, chains: Chains, count: Array, thin: Array,
    *, capacity: int, keep: tuple[str, ...], marginal: bool,
) -> tuple[Chains, State, State]:  # fmt: skip
    first = chains.iteration // thin
    chains, store = run_iterations(
        sampler, tuning, chains, count, thin, capacity=capacity, keep=keep, marginal=marginal
    )
    return (
        chains,
        store,
        convert_states_to_draws(RunKeys.of(key).report, sampler, store, first, keep),
    )


@_step((SHARED, SHARED, CHAIN_AXES, STORE_AXES), (SHARED, 0))
def adapt_tuning(
    sampler: Sampler, tuning: Tuning, chains: Chains, window: State, phase: Phase
) -> tuple[Tuning, State]:
    return plan.adapt_tuning(phase, sampler, tuning, chains, window)


@_step(SHARED, SHARED, ("function",))
def _apply(sampler: Sampler, *, function: Function) -> Any:
    return function(sampler)


def evaluate(layout: Layout, function: Function, sampler: Sampler) -> Any:
    """`function(sampler)`, whose result has nothing for each row, on the host."""
    results = _apply((layout.stack_members([sampler]),), (), layout=layout, function=function)
    return jax.tree.map(lambda x: x[0], layout.get(results))
