"""The argument handling that all variates share."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Shape = int | Sequence[int] | None


def as_floats(*values: ArrayLike) -> list[Array]:
    """The values in their common floating type: float32 at least, JAX's default for integers."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    return [array.astype(dtype) for array in arrays]


def require_scalars(kernel: str, **parameters: Array) -> None:
    """Reject a parameter for each column in a kernel that pools all its values."""
    for name, value in parameters.items():
        if value.size > 1:
            raise ValueError(
                f"{kernel} pools all its values, so {name} must be a scalar, not of shape "
                f"{value.shape}; for one draw a column, use jax.vmap"
            )


def output_shape(shape: Shape, *parameters: Array) -> tuple[int, ...]:
    """`shape`, or by default the parameters' broadcast shape."""
    common = jnp.broadcast_shapes(*(parameter.shape for parameter in parameters))
    if shape is None:
        return common
    wanted = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
    if jnp.broadcast_shapes(common, wanted) != wanted:
        raise ValueError(f"parameters of shape {common} do not broadcast to shape={wanted}")
    return wanted
