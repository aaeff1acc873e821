"""A sampler's preconditioner: the priors, the coordinates and the modes that set-up derives.

A chain's state is in those coordinates, so a checkpoint stores them with it.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jsm.models.base import Sampler

PREFIX = "preconditioner"
_TOLERANCE = 1e-11  # relative to an array's largest entry


def format_key_path(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def extract_preconditioner(sampler: Sampler) -> dict[str, np.ndarray]:
    """Its arrays, named by their paths in the sampler."""
    stripped = eqx.tree_at(
        lambda own: jax.tree.leaves(own.get_transient_arrays()), sampler, replace_fn=lambda _: None
    )
    pairs = jax.tree.leaves_with_path({PREFIX: stripped})
    return {format_key_path(path): np.asarray(leaf) for path, leaf in pairs}


def apply_preconditioner(
    stored: dict[str, np.ndarray], sampler: Sampler, data: Any
) -> Sampler | None:
    """`sampler` with a `stored` preconditioner, on its `data`. None if they are incompatible."""
    own = extract_preconditioner(sampler)
    if jax.tree.map(np.shape, own) != jax.tree.map(np.shape, stored):
        return None
    if all(_is_close(own[name], stored[name]) for name in own):
        return sampler
    if _has_user_code(sampler.model):  # an edit to which may be what changed the set-up
        return None
    restored = jax.tree.map_with_path(
        lambda path, leaf: stored.get(format_key_path(path), leaf), {PREFIX: sampler}
    )[PREFIX]
    return None if restored.has_clipped_responses else restored.bind_data(data)


def _has_user_code(part: Any) -> bool:
    if not dataclasses.is_dataclass(part):
        return False
    fields = (getattr(part, field.name) for field in dataclasses.fields(part))
    return not type(part).__module__.startswith("jsm.") or any(map(_has_user_code, fields))


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(float), second.astype(float)
    tolerance = _TOLERANCE * np.max(abs(first), where=np.isfinite(first), initial=0)
    return np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)
