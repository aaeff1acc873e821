"""Seeds for simulations, which depend on the user's seed, the fit and the rows simulated.

One seed for every fit would give independent series the same shocks, and so a correlation near 1.
Only what a saved fit holds is hashed, so a call repeats exactly after `save` and `load`.
"""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import check_count
from jsm.data.dataset import Data
from jsm.results.record import FitRecord

_MAX_SEED = 2**63 - 1
_HASHED_DRAW_COUNT = 16  # of the first chain


def mix_seed(seed: Any, *parts: Any) -> int:
    """A seed from `seed` and from texts, arrays of numbers or None."""
    digest = hashlib.sha256(str(check_count("seed", seed, 0, _MAX_SEED)).encode())
    for part in parts:
        if part is None or isinstance(part, str):
            digest.update(ascii(part).encode())
            continue
        # A NaN has many bit patterns, and a file does not keep them.
        values = np.where(np.isnan(part), np.nan, part).astype("<f8", order="C")
        digest.update(str(values.shape).encode())
        digest.update(values.reshape(-1).data)
    return int.from_bytes(digest.digest()[:8]) & _MAX_SEED


def derive_fit_seed(fit: FitRecord, seed: Any) -> int:
    draws = [fit.draws[name][0, :_HASHED_DRAW_COUNT] for name in sorted(fit.diagnostics.rhat)]
    return mix_seed(seed, fit.data.y, *draws)


def derive_row_seed(seed: int, data: Data, index: pd.Index | None = None) -> int:
    """`index` distinguishes sets of rows whose predictors are equal."""
    labels = None if index is None else pd.util.hash_pandas_object(index).to_numpy()
    return mix_seed(seed, data.X, data.offset, data.weights, data.trials, data.variance_X, labels)


def choose_draws(
    shape: tuple[int, ...], count: int, seed: int | None = None
) -> tuple[np.ndarray, ...]:
    """The (chain, draw) indices of `count` evenly spaced draws, shuffled if there is a `seed`.

    Fits that were sampled with one seed have correlated draws, which the shuffle separates.
    """
    indices = np.arange(count) * (shape[0] * shape[1]) // count
    if seed is not None:
        indices = np.random.default_rng(seed).permutation(indices)
    return np.unravel_index(indices, shape)
