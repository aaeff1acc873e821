"""The log distribution function of the normal, as arithmetic that XLA can vectorise."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from jsm_kernels.special.elementary import log_cdf_from_tail, polynomial
from jsm_kernels.special.forward import forward_mode

KNEE = 4.5  # where the tail ratio turns from flat to falling


def terms_for(dtype: np.dtype) -> int:
    return 24 if dtype == np.float64 else 11


@functools.cache
def _coefficients(terms: int) -> list[float]:
    """Of Phi(-x) exp(x^2 / 2) / r in powers of 2 r - 1, where r = 1 / (1 + x / KNEE).

    Shepherd and Laframboise (1981) use this map.
    """
    from scipy.special import erfcx

    def ratio(s: Any) -> Any:
        return erfcx(KNEE * (1 - s) / (1 + s) / math.sqrt(2)) / (1 + s)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(ratio, terms - 1)).tolist()


@forward_mode
@jax.jit
def normal_log_cdf(x: Array) -> Array:
    """Accurate in both tails."""
    r = KNEE / (KNEE + jnp.where(x < 0, -x, x))
    return log_cdf_from_tail(
        x, -x * x / 2, r * polynomial(2 * r - 1, _coefficients(terms_for(x.dtype)))
    )
