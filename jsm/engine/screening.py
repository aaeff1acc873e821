"""Whether a pure entry point, called with values, can leave the mode search out of its program.

The search and the jumps double the time to compile, and most data sets need neither.
"""

import hashlib
from typing import Any

import jax
import numpy as np

from jsm.data.dataset import Data
from jsm.models.base import Model

_MAX_SETUP_COST = 2**25  # multiply-adds of a Gram matrix, above which the host would be slow
_MAX_VERDICT_COUNT = 256
_verdicts: dict[Any, bool] = {}  # so that a repeated call does not search again


def can_skip_search(model: Model, data: Any) -> bool:
    """The draws are the same either way."""
    if type(model).can_skip_search is Model.can_skip_search or not isinstance(data, Data):
        return False
    if len(data.y) * (data.X.shape[1] + 1) ** 2 > _MAX_SETUP_COST:
        return False
    model, data = model.convert(jax.device_get(data), np.float64, np)
    leaves, structure = jax.tree.flatten((model, data))
    key = structure, *((leaf.shape, hashlib.sha256(leaf.tobytes()).digest()) for leaf in leaves)
    if (verdict := _verdicts.get(key)) is None:
        if len(_verdicts) >= _MAX_VERDICT_COUNT:
            _verdicts.clear()
        verdict = _verdicts[key] = model.can_skip_search(data)
    return verdict
