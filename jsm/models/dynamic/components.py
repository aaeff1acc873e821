"""How the components of a dynamic model are laid out in its state."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsm.common.arrays import AnyArray, get_namespace
from jsm.data.dataset import Data
from jsm_kernels.series.states import System


@dataclasses.dataclass(frozen=True)
class Components:
    """The state is the level, the slope, the last period - 1 seasonal effects, and then the
    coefficients. A constant level is the intercept."""

    level: bool
    intercept: bool
    trend: bool
    period: int  # 1 without a season
    columns: int
    varying: tuple[int, ...]

    @property
    def has_level(self) -> bool:
        return self.level or self.intercept

    @property
    def first_season(self) -> int:
        return self.has_level + self.trend

    @property
    def first_column(self) -> int:
        return self.first_season + self.period - 1

    @property
    def size(self) -> int:
        return self.first_column + self.columns

    @property
    def constant(self) -> list[int]:
        """The columns whose coefficients do not vary."""
        return [j for j in range(self.columns) if j not in self.varying]

    @property
    def moving(self) -> dict[str, int]:
        """The entry of the state that each innovation moves, by the name of its component."""
        indices = {"level": 0} if self.level else {}
        indices |= {"trend": 1} if self.trend else {}
        indices |= {"seasonal": self.first_season} if self.period > 1 else {}
        return indices | {f"beta{k}": self.first_column + j for k, j in enumerate(self.varying)}

    @property
    def variance_names(self) -> dict[str, str]:
        """The name of each innovation's variance in a `ScalarBlock`."""
        return {
            n: f"beta_sigma2[{n[4:]}]" if n.startswith("beta") else f"{n}_sigma2"
            for n in self.moving
        }

    @property
    def changing(self) -> list[int]:
        """The entries of the state that are not constant coefficients."""
        first = int(self.intercept and not self.level)
        return [*range(first, self.first_column), *(self.first_column + j for j in self.varying)]

    def get_state_names(self, columns: list[str]) -> list[str]:
        seasons = [f"seasonal lag {k}" if k else "seasonal" for k in range(self.period - 1)]
        return ["level"] * self.has_level + ["trend"] * self.trend + seasons + columns

    def transition(self, dtype: Any) -> np.ndarray:
        matrix = np.eye(self.size, dtype=dtype)
        seasons = slice(self.first_season, self.first_column)
        if self.trend:
            matrix[0, 1] = 1
        if self.period > 1:  # a period's effects sum to an innovation
            matrix[seasons, seasons] = np.eye(self.period - 1, k=-1)
            matrix[self.first_season, seasons] = -1
        return matrix

    def system(self, dtype: Any) -> System:
        return System(jnp.asarray(self.transition(dtype)), tuple(self.moving.values()))

    def loadings(self, data: Data) -> AnyArray:
        """Shaped (time, state)."""
        xp, row = get_namespace(data), np.zeros(self.first_column, data.X.dtype)
        row[: self.has_level] = 1
        row[self.first_season : self.first_column][:1] = 1
        return xp.concatenate([xp.broadcast_to(row, (len(data.y), len(row))), data.X], axis=1)

    def split(self, state: AnyArray) -> tuple[dict[str, AnyArray], AnyArray]:
        """A state's constant coefficients by their names as draws, and its other entries."""
        draw = {} if self.level or not self.intercept else {"intercept": state[0]}
        if self.constant:
            draw["beta"] = state[self.first_column + np.array(self.constant)]
        return draw, state[np.array(self.changing)]

    def join(self, draw: dict[str, AnyArray]) -> AnyArray:
        """The state at the last row. The inverse of `split`."""
        xp = get_namespace(draw)
        entries = [xp.atleast_1d(draw[name]) for name in ("intercept", "beta") if name in draw]
        indices = [0] * ("intercept" in draw) + [self.first_column + j for j in self.constant]
        return xp.concatenate([*entries, draw["last_state"]])[np.argsort(indices + self.changing)]
