"""Finding directions in which the likelihood never falls (Albert and Anderson 1984)."""

import math

import numpy as np

_SLACK = 1e-7
_ROWS_PER_ROUND = 8  # for each unknown


def standardise_columns(X: np.ndarray, observed: np.ndarray, centre: bool) -> np.ndarray:
    """Columns of like size, which a few outlying rows do not flatten."""
    X = X - centre * np.median(X[observed], axis=0)
    sizes = [np.median(each[each > 0]) if each.any() else 1 for each in np.abs(X[observed]).T]
    return np.where(observed[:, None], X / np.array(sizes), 0)


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1)
    return rows[lengths > 0] / lengths[lengths > 0, None]


def find_direction(rows: np.ndarray) -> np.ndarray | None:
    """A direction d with `rows @ d` nowhere negative and somewhere positive, if there is one.

    It is a linear programme, to which rows are added only once a solution violates them.
    """
    from scipy.optimize import linprog  # slow to import

    if not (rows := _normalise_rows(rows)).size:
        return None
    _, lengths, axes = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    basis = (axes.T / np.maximum(lengths, 1e-300))[:, lengths > 1e-11 * lengths[0]]
    rows = _normalise_rows(rows @ basis)
    batch = _ROWS_PER_ROUND * rows.shape[1]
    active = np.arange(len(rows)) % max(len(rows) // batch, 1) == 0
    while True:
        zeros = np.zeros(active.sum())
        direction = linprog(-rows.mean(axis=0), -rows[active], zeros, bounds=(-1, 1)).x
        margins = rows @ direction
        violated = np.flatnonzero((margins < -_SLACK) & ~active)
        if not len(violated):
            return basis @ direction if margins.max() > 1e3 * _SLACK else None
        active[violated[np.argsort(margins[violated])[:batch]]] = True


def has_sufficient_overlap(rows: np.ndarray, tail_index: float) -> bool:
    """A sufficient condition for a flat prior under a link whose tails fall like x^-tail_index.

    If k disjoint sets of rows each overlap, the likelihood falls at least like r^(-k tail_index)
    along every ray, which must outweigh the volume r^d.
    """
    if not rows.shape[1]:
        return True
    count = math.floor(rows.shape[1] / tail_index) + 1 if tail_index > 0 else len(rows)
    rows = rows[np.lexsort(rows.T)]
    return 2 * count <= len(rows) and all(
        np.linalg.matrix_rank(rows[i::count]) == rows.shape[1]
        and find_direction(rows[i::count]) is None
        for i in range(count)
    )
