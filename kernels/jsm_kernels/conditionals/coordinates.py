"""Updates of a regression's coefficients one at a time, at a cost of n p for all of them."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.conditionals.shrunk import Design
from jsm_kernels.fusion import materialize_result
from jsm_kernels.linalg import dot
from jsm_kernels.special.elementary import log


def scan_coordinates(
    choose: Callable[[Array, Array], Array],
    design: Design,
    residuals: Array,
    beta: Array,
    table: Array,
) -> Array:
    """Set each beta_j in turn to `choose(pull, table[:, j])`, and return the pulls.

    The pull is x_j' W r, for the residuals r of a fit without column j. Within a block of columns
    the pulls are updated from its Gram matrix, so that a step is a single small loop.
    """
    count, size, _ = design.grams.shape
    rows = jnp.concatenate([beta[None], design.norms[None], table])
    rows = materialize_result(lambda: jnp.pad(rows, ((0, 0), (0, count * size - len(beta)))))

    def visit_block(residuals: Array, each: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        columns, gram, rows = each

        def visit(j: Array, pulls: Array) -> Array:
            later = jnp.arange(size, dtype=j.dtype) > j
            change = choose(pulls[j], rows[2:, j]) - rows[0, j]
            return pulls - jnp.where(later, gram[j] * change, 0)

        pulls = dot(design.weights * residuals, columns.T) + rows[0] * rows[1]
        pulls = lax.fori_loop(jnp.uint32(0), jnp.uint32(size), visit, pulls)
        return residuals - dot(choose(pulls, rows[2:]) - rows[0], columns), pulls

    blocks = design.blocks, design.grams, rows.reshape(-1, count, size).swapaxes(0, 1)
    _, pulls = lax.scan(visit_block, residuals, blocks)
    return pulls.ravel()[: len(beta)]


def draw_scales_and_coefficients(
    key: Array,
    design: Design,
    residuals: Array,
    beta: Array,
    log_variances: Array,
    log_weights: Array,
) -> tuple[Array, Array]:
    """For each j in turn, pick a variance with beta_j integrated out, and then draw beta_j.

    Given beta_j, a tiny variance and a tiny beta_j would hold each other down. The residuals and
    beta are in units of sigma. Column j of `log_variances` holds the current value and independent
    candidates, and `log_weights` their log prior density less the candidates' own. The pick is
    proportional to the weight times N(z_j; 0, variance + 1 / x_j'Wx_j), where z_j is the least
    squares coefficient of the partial residuals (Tjelmeland 2004). Returns the picks and beta.
    """
    count, norms = len(log_variances), design.norms
    z, u = streams.normal_and_uniform(key, beta.shape, log_variances.shape, beta.dtype)
    variances, log_u = materialize_result(jnp.exp, log_variances), materialize_result(log, u)
    spread = 1 + norms * variances
    posterior = 1 / (1 / variances + norms)
    levels = materialize_result(
        lambda: log_weights - log(spread * log_u**2) / 2
    )  # with Gumbel noise
    falls = jnp.where(norms > 0, 0.5 / (norms * spread), 0)

    def pick(pull: Array, row: Array) -> tuple[Any, Array]:
        def option(k: int) -> tuple[Any, ...]:
            level, fall, slope, noise = (row[i * count + k] for i in range(4))
            return level - fall * pull * pull, k, slope * pull + noise

        def better(held: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(jnp.where(new[0] > held[0], *pair) for pair in zip(new, held, strict=True))

        return functools.reduce(better, map(option, range(count)))[1:]

    table = materialize_result(jnp.concatenate, [levels, falls, posterior, jnp.sqrt(posterior) * z])
    pulls = scan_coordinates(lambda *each: pick(*each)[1], design, residuals, beta, table)
    picks, beta = pick(pulls, table)
    return jnp.broadcast_to(picks, beta.shape), beta
