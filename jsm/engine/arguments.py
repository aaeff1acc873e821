"""Checks and conversions that every entry point applies to its arguments."""

import functools
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsm.common.arrays import is_traced
from jsm.common.errors import InputError
from jsm.common.jax_config import use_default_semantics
from jsm.data.dataset import Data
from jsm.engine.rounding import check_float32_rounding
from jsm.models.base import Model, Sampler, State

_NUMERIC = (jax.Array, np.ndarray, np.generic, int, float)


def validate_float_dtype(dtype: Any) -> np.dtype:
    try:
        if (chosen := np.dtype(dtype)) in (np.float32, np.float64):
            return chosen
    except TypeError:
        pass
    raise InputError(f"dtype must be float32 or float64, not {dtype!r}")


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"model must be a jsm model, such as jsm.Regression(), not {model!r}")


def check_key(key: Any) -> None:
    dtype = getattr(key, "dtype", None)
    typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if not (key.shape == () if typed else dtype == np.uint32 and key.ndim == 1):
        raise InputError("key must be one JAX key, such as jax.random.key(0)")


@use_default_semantics()
def resolve_dtype(data: Any, dtype: Any) -> np.dtype:
    """By default that of the data, as JAX holds them."""
    if dtype is None:
        leaves = (jnp.result_type(leaf) for leaf in jax.tree.leaves(data))
        floats = [each for each in leaves if jnp.issubdtype(each, jnp.floating)]
        dtype = jnp.result_type(*floats, jnp.float32) if floats else jnp.result_type(float)
    return validate_float_dtype(dtype)


@use_default_semantics()
def prepare_inputs(
    model: Model, data: Any, dtype: Any, posterior: bool = True
) -> tuple[Model, Any]:
    """The arguments of a pure entry point, checked if they have values, and in their dtype."""
    require_model(model)
    if not all(isinstance(leaf, _NUMERIC) for leaf in jax.tree.leaves(data)):
        raise InputError(
            f"data must come from jsm.Data or jsm.formula, or be arrays, not {type(data).__name__}"
        )
    dtype = resolve_dtype(data, dtype)
    if dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise InputError(
            "float64 needs JAX's x64 mode: use jsm.fit, or `with jax.enable_x64(True)`"
        )
    if not is_traced(model, data):
        model.check(data, dtype)
        if dtype == np.float32 and isinstance(data, Data):
            check_float32_rounding(data)
        if posterior:
            model.check_existence(data)
    return model.convert(data, dtype, jnp)


@functools.partial(jax.jit, static_argnames="keep")
def _report(sampler: Sampler, state: State, keep: tuple[str, ...]) -> OrderedDict:
    return OrderedDict(sampler.convert_state_to_draw(jax.random.key(0), state, keep))


@use_default_semantics()
def get_draw_shapes(sampler: Sampler, keep: tuple[str, ...]) -> dict[str, Any]:
    """The shape of each entry of a draw, in the order in which the sampler reports them."""

    shapes = dict(_report.eval_shape(sampler, sampler.get_stored_shapes(keep), keep))
    if not any(entry.size for entry in shapes.values()):
        raise InputError("the model has no parameter to draw, apart from any per-row values")
    return shapes
