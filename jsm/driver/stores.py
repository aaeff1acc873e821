"""What the host keeps of a run's draws: all of them, or running summaries.

Arrays are shaped (data set, chain, ...). Adding a chunk leaves the old store valid, so a run can
be interrupted anywhere.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jsm.engine.memory import count_bytes
from jsm.results.diagnostics import Diagnostics, diagnose
from jsm.results.record import RowSummary
from jsm.results.running import diagnose_batches, pooled_moments

Draws = dict[str, np.ndarray]

_MIN_BATCHES = 64  # over all chains
_MIN_SAMPLE = 1000
_MAX_SAMPLE_BYTES = 2**25


class StoredResults(NamedTuple):
    """One data set's part of a store."""

    draws: Draws
    summaries: dict[str, RowSummary]
    diagnostics: Diagnostics


def _empty(shapes: Mapping[str, Any], sets: int, chains: int, dtype: Any = None) -> Draws:
    return {n: np.zeros((sets, chains, 0, *s.shape), dtype or s.dtype) for n, s in shapes.items()}


def get_draw_count(draws: Draws) -> int:
    return next(iter(draws.values())).shape[2]


@dataclasses.dataclass(frozen=True)
class AllDraws:
    room: Draws
    made: int = 0

    @classmethod
    def empty(cls, shapes: Mapping[str, Any], sets: int, chains: int) -> "AllDraws":
        return cls(_empty(shapes, sets, chains))

    def reserve_draws(self, length: int) -> "AllDraws":
        """So that the draws are not held twice while chunks are joined."""
        if length <= get_draw_count(self.room):
            return self
        room = {
            n: np.empty((*x.shape[:2], length, *x.shape[3:]), x.dtype) for n, x in self.room.items()
        }
        return AllDraws(room).add(self.get_arrays()["room"])

    def add(self, chunk: Draws) -> "AllDraws":
        end = self.made + get_draw_count(chunk)
        for name, values in chunk.items():
            self.room[name][:, :, self.made : end] = values
        return AllDraws(self.room, end)

    def get_arrays(self) -> dict[str, Draws]:
        """The fields that hold arrays, for a checkpoint."""
        return {"room": {name: x[:, :, : self.made] for name, x in self.room.items()}}

    def summarize(
        self, i: int, names: Collection[str], must_move: list[str], groups: int
    ) -> StoredResults:
        draws = {name: x[i, :, : self.made] for name, x in self.room.items()}
        found = diagnose({name: draws[name] for name in names}, must_move, groups=groups)
        return StoredResults(draws, {}, found)


@dataclasses.dataclass(frozen=True)
class RunningSummaries:
    """Sums over consecutive batches of each chain's draws, and an evenly spaced sample of them.

    As the run grows, the batches and the spacing double in length.
    """

    origins: Draws  # each chain's first draw, from which the sums are taken
    sums: Draws
    squares: Draws
    sample: Draws
    made: int = 0

    @classmethod
    def empty(cls, shapes: Mapping[str, Any], sets: int, chains: int) -> "RunningSummaries":
        zeros = _empty(shapes, sets, chains, np.float64)
        return cls(zeros, zeros, zeros, _empty(shapes, sets, chains))

    @staticmethod
    def lengths(chains: int, draw_bytes: int) -> tuple[int, int]:
        """A chain keeps from once to twice these numbers of batches and of draws.

        `draw_bytes` is for one draw from every chain.
        """
        sample = min(math.ceil(_MIN_SAMPLE / chains), _MAX_SAMPLE_BYTES // draw_bytes)
        return max(math.ceil(_MIN_BATCHES / chains), 4), max(sample, 1)

    def _widths(self, made: int) -> tuple[int, int]:
        """Of a batch, and between the draws of the sample."""
        chains = next(iter(self.sample.values())).shape[1]
        one_draw = [np.empty(x.shape[3:], x.dtype) for x in self.sample.values()]
        batch, spacing = (
            2 ** (made // (2 * least)).bit_length()
            for least in self.lengths(chains, chains * count_bytes(one_draw))
        )
        return batch, spacing

    def reserve_draws(self, length: int) -> "RunningSummaries":
        return self

    def add(self, chunk: Draws) -> "RunningSummaries":
        end = self.made + get_draw_count(chunk)
        (old_batch, old_spacing), (batch, spacing) = self._widths(self.made), self._widths(end)
        index = np.r_[0 : self.made : old_batch, self.made : end] // batch
        firsts = np.flatnonzero(np.diff(index, prepend=-1))
        chosen = (
            np.r_[old_spacing : self.made + 1 : old_spacing, self.made + 1 : end + 1] % spacing == 0
        )
        origins = (
            self.origins if self.made else {n: x[:, :, :1].astype(float) for n, x in chunk.items()}
        )

        def summed(old: Draws, power: int) -> Draws:
            with np.errstate(invalid="ignore", over="ignore"):  # failed chains
                terms = {
                    n: np.concatenate([old[n], (x - origins[n]) ** power], 2)
                    for n, x in chunk.items()
                }
                return {name: np.add.reduceat(x, firsts, axis=2) for name, x in terms.items()}

        sample = {n: np.concatenate([self.sample[n], x], 2)[:, :, chosen] for n, x in chunk.items()}
        return RunningSummaries(origins, summed(self.sums, 1), summed(self.squares, 2), sample, end)

    def get_arrays(self) -> dict[str, Draws]:
        return {name: part for name, part in vars(self).items() if name != "made"}

    def summarize(
        self, i: int, names: Collection[str], must_move: list[str], groups: int
    ) -> StoredResults:
        counts = np.diff(np.r_[0 : self.made : self._widths(self.made)[0], self.made])
        batches = {}
        for name in names:
            sizes = counts.reshape(-1, *[1] * (self.sums[name].ndim - 3))
            with np.errstate(invalid="ignore", over="ignore"):
                shifts = self.sums[name][i] / sizes
                variances = np.maximum(self.squares[name][i] / sizes - shifts**2, 0)
                batches[name] = self.origins[name][i] + shifts, variances
        summaries = {name: RowSummary(*pooled_moments(*batches[name], counts)) for name in names}
        found = diagnose_batches(batches, counts, must_move, groups)
        return StoredResults({name: self.sample[name][i] for name in names}, summaries, found)


Store = AllDraws | RunningSummaries
