"""Which devices share a run, and what each of them takes: some chains, rows or data sets."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jsm.common.errors import InputError, check_count
from jsm.engine.collectives import CHAINS
from jsm.models.base import Sampler
from jsm_kernels.rows import ROWS

SETS = "jsm_sets"
SHARED = -1  # in place of a chain axis


def resolve_devices(devices: Any) -> tuple[Any, ...]:
    """From the option: None for all of this process's, a count of those, or a list."""
    own = tuple(jax.local_devices())
    if devices is None:
        default = jax.config.jax_default_device  # type: ignore[attr-defined]
        return (default,) if isinstance(default, jax.Device) else own
    devices = [devices] if isinstance(devices, jax.Device) else devices
    if not isinstance(devices, list | tuple):
        if check_count("devices", devices, 1) > len(own):
            raise InputError(
                f"devices is {devices}, but JAX has {len(own)} here; on a CPU, call "
                "jsm.use_cores() first"
            )
        return own[:devices]
    if not devices or not all(isinstance(each, jax.Device) for each in devices):
        raise InputError("devices must be a count or a list of devices, such as jax.devices()")
    if len(set(devices)) < len(devices):
        raise InputError("devices lists a device twice")
    processes = {each.process_index for each in devices}
    if processes not in ({jax.process_index()}, set(range(jax.process_count()))):
        raise InputError("devices must all be this process's, or take in every process")
    return tuple(devices)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A program's arrays have a first axis of members: data sets, or one data set's shards of
    rows. The devices split that axis, or else the chains of a single member."""

    devices: tuple[Any, ...]
    axis: str = CHAINS

    @classmethod
    def for_chains(cls, devices: Sequence[Any], chains: int, insist: bool) -> "Layout":
        """On as many of the devices as share the chains equally. If `insist`, on all."""
        count = next(n for n in range(len(devices), 0, -1) if chains % n == 0)
        if insist and count < len(devices):
            raise InputError(
                f"{chains:,} chains cannot be shared equally by {len(devices)} devices; make "
                "chains a multiple of that"
            )
        return cls(tuple(devices[:count]))

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), self.axis)

    @property
    def everywhere(self) -> Any:
        """Where to put what every device needs."""
        alone = len(self.devices) == 1
        return self.devices[0] if alone else NamedSharding(self.mesh, PartitionSpec())

    @property
    def spans_processes(self) -> bool:
        return any(each.process_index != jax.process_index() for each in self.devices)

    @property
    def leads(self) -> bool:
        """Whether this process is the one to write files."""
        return not self.spans_processes or jax.process_index() == 0

    def spread(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
        """Run on every device. The specs are as in `jax.shard_map`."""
        if len(self.devices) == 1:
            return function
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )

    def specs(self, chain_axes: Any) -> Any:
        """For arrays with an axis of members, from the axes at which one member has its chains."""

        def spec(axis: int) -> PartitionSpec:
            if self.axis != CHAINS:
                return PartitionSpec(self.axis)
            return (
                PartitionSpec() if axis == SHARED else PartitionSpec(*[None] * (axis + 1), CHAINS)
            )

        return jax.tree.map(spec, chain_axes)

    def put(self, tree: Any, chain_axes: Any = SHARED) -> Any:
        """From the host. Every process must have the same values."""
        if len(self.devices) == 1:
            return jax.device_put(tree, self.devices[0])

        def put(spec: PartitionSpec, values: np.ndarray) -> jax.Array:
            if not spec and self.devices[0].platform == "cpu":
                values = np.asarray(jax.device_put(values))  # aligned, so that cores share one copy
            sharding = NamedSharding(self.mesh, spec)
            return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)

        return jax.tree.map(
            lambda spec, part: jax.tree.map(functools.partial(put, spec), part),
            self.specs(chain_axes),
            tree,
        )

    def get(self, tree: Any) -> Any:
        """Whole, on the host of every process."""
        if not self.spans_processes:
            return jax.device_get(tree)
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(tree, tiled=True)

    def gather_from_processes(self, numbers: Sequence[Any]) -> np.ndarray:
        """A row for each process of the run."""
        if not self.spans_processes:
            return np.array([numbers])
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(np.array(numbers))

    def stack_members(self, samplers: Sequence[Sampler]) -> Any:
        """The samplers as one, on the devices."""
        if self.axis != ROWS:
            stack = np.stack if len(samplers) > 1 else lambda leaves: np.asarray(leaves[0])[None]
            return self.put(jax.tree.map(lambda *leaves: stack(leaves), *samplers))
        count = len(self.devices)
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), samplers[0])
        return self.put(
            copies.map_rows(
                lambda x: np.moveaxis(
                    x[0].reshape(*x.shape[1:-1], count, x.shape[-1] // count), -2, 0
                )
            )
        )

    def join_members(self, values: np.ndarray, per_row: bool = False) -> np.ndarray:
        """With a first axis of data sets, and not of members."""
        if self.axis != ROWS:
            return values
        return np.concatenate(values, axis=-1)[None] if per_row else values[:1]
