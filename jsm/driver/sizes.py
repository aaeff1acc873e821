"""What one data set's run stores, and whether a whole request fits in memory."""

import math
from collections.abc import Sequence

from jsm.driver.options import Options, StoppingCriteria
from jsm.driver.stores import RunningSummaries
from jsm.engine import arguments, memory
from jsm.engine.layout import Layout
from jsm.models.base import Sampler

_MAX_PATH_BYTES = 2**27
_COPIES = 2  # of what the host stores, while it is lengthened or diagnosed


class Sizes:
    def __init__(self, sampler: Sampler, options: Options) -> None:
        chains, keep = options.chains, options.settings.keep
        self.shapes = arguments.get_draw_shapes(sampler, keep)
        self.parameters = list(arguments.get_draw_shapes(sampler, ()) if keep else self.shapes)
        self.draw_bytes = chains * memory.count_bytes(self.shapes)  # of one draw from every chain
        self.state_bytes = chains * memory.count_state_bytes(sampler)
        self.slots = self.path_bytes = 0
        self.with_paths: list[str] = []
        if sampler.path_variable_names:
            kept = arguments.get_draw_shapes(sampler, sampler.path_variable_names)
            self.with_paths = list(kept)
            slot = chains * memory.count_bytes(kept)
            self.slots = max(min(math.ceil(options.paths / chains), _MAX_PATH_BYTES // slot), 1)
            self.path_bytes = self.slots * slot


def limit_criteria_to_memory(
    options: Options, batches: Sequence[tuple[Sampler, Sizes, int]]
) -> StoppingCriteria:
    """The goal, capped by the memory. Each batch is an example, its sizes and its data sets."""
    goal, devices = options.goal(), options.devices
    # Every process must stop, or reject, alike.
    budget = Layout(devices).gather_from_processes([memory.get_memory_budget(options.memory)]).min()
    draw_bytes = _COPIES * sum(count * sizes.draw_bytes for _, sizes, count in batches)
    held = {"draws": draw_bytes * goal.first}
    if options.summaries_only:
        lengths = RunningSummaries.lengths(options.chains, batches[0][1].draw_bytes)
        sums, sample = (min(2 * length, goal.cap) for length in lengths)
        held = {"summaries": draw_bytes * (2 * sums + sample)}
    paths = _COPIES * sum(count * sizes.path_bytes for _, sizes, count in batches)
    spare = min(
        memory.check_available_memory(
            held | {"paths": paths},
            memory.estimate_chain_memory(
                sampler, options.chains, count, devices, options.split == "rows"
            ),
            devices,
            budget,
        )
        for sampler, _, count in {(id(each[1]), each[2]): each for each in batches}.values()
    )
    if options.summaries_only:
        return goal
    return goal._replace(cap=min(goal.cap, goal.first + int(spare // draw_bytes)))
