"""Subsets of the rows, of several kinds, of which one should be free of outliers."""

import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, repeat

_ANCHOR_COUNT, _MIN_ANCHOR_COUNT = 8, 2
_MAX_GRAM_COST = 2**26  # multiply-adds over all anchors, above which there are fewer
_POWER_ITERATIONS = 6


def select_row_subsets(
    columns: AnyArray, residuals: AnyArray, observed: AnyArray, remoteness: AnyArray
) -> AnyArray:
    """Indicators shaped (subset, row). They depend only on the arguments.

    Args:
        columns: Orthonormal rows, shaped (column, row).
        residuals: Of a known fit, standardised.
        remoteness: Shaped (measure, row): squared distances from the centre in the data's own
            units. Whitening hides a large cluster, and these do not.
    """
    xp, (size, row_count) = get_namespace(columns), columns.shape
    dtype, count = columns.dtype, observed.sum(dtype=columns.dtype)
    anchor_count = _MAX_GRAM_COST // (row_count * size**2)
    anchor_count = min(max(anchor_count, _MIN_ANCHOR_COUNT), _ANCHOR_COUNT)
    # Drawn row by row, so that padding does not change the values for the observed rows.
    random = np.random.default_rng(0)
    fractions = random.random(anchor_count).astype(dtype)
    uniforms = random.random((row_count, anchor_count)).T.astype(dtype)

    def is_below(values: AnyArray, share: float) -> AnyArray:
        """Relative to a geometric mean over the rows, which needs no sort."""
        mean_log = (xp.log(values + 0.01) * observed).sum(axis=-1, keepdims=True) / count
        return values < share * xp.exp(mean_log)

    points = xp.concatenate(
        [xp.clip(columns * xp.sqrt(count), -1e3, 1e3), xp.clip(residuals, -3, 3)[None]]
    )
    points = (points - points.sum(axis=1, keepdims=True) / count) * observed
    squares = (points * points).sum(axis=0)
    # Anchors are drawn in proportion to leverage, since an influential cluster has much of it.
    totals = xp.cumsum(xp.minimum(squares, 20 * size))
    anchors = (totals < fractions[:, None] * totals[-1]).sum(axis=1)
    products = points[:, anchors].T @ points
    distances = abs(squares + squares[anchors, None] - 2 * products)

    def increase_skewness(projections: AnyArray) -> AnyArray:
        directions = xp.clip(projections, 0, 3) ** 2 @ points.T
        return directions / (1e-6 + xp.linalg.norm(directions, axis=1, keepdims=True)) @ points

    projections = products / xp.sqrt(1e-6 + squares[anchors, None])
    projections = repeat(_POWER_ITERATIONS, increase_skewness, projections)
    near, outside = is_below(distances, 1), ~is_below(distances, 0.3)
    central = is_below(xp.concatenate([xp.stack([residuals**2, squares]), remoteness]), 1.0)
    subsets = [
        # With few columns, a few random rows may all be clean (Rousseeuw and Van Driessen 2006).
        uniforms * count < size + 1,
        # A tight cluster lies wholly near an anchor, or wholly far from it.
        near,
        ~near,
        outside[: anchor_count // 2],
        # A loose cluster skews the projection on its direction (Peña and Prieto 2001).
        projections < 0.3,
        central,
        xp.stack([outside.all(axis=0), (projections < 1).all(axis=0), ~central[0]]),
        # The empty subset starts from the prior.
        xp.stack([residuals > 0, residuals < 0, ~observed]),
    ]
    return xp.concatenate(subsets).astype(dtype)
