"""A fit as an xarray tree, in ArviZ's layout."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.results import predictions
from jsm.results.loo import compute_log_likelihood, get_likelihood_rows
from jsm.results.record import FitRecord

_MAX_POINTWISE = 2**22
_MATCHED_CHAIN_COUNT = 4
_MATCH_TOLERANCE = 1e-3  # in posterior standard deviations; float32 rounds far less


def build_datatree(fit: FitRecord, pointwise: bool | None) -> xr.DataTree:
    groups = {"posterior": _build_posterior_group(fit)}
    if isinstance(fit.data, Data):
        rows = get_likelihood_rows(fit)
        row_coordinates = {"row": fit.data.row_numbers[rows]}
        dtype = float if fit.data.classes is None and fit.data.trials is None else np.int64
        observed = fit.data.cast().y[rows].astype(dtype)
        groups["observed_data"] = xr.Dataset({"y": ("row", observed)}, row_coordinates)
        shape = next(iter((fit.paths or fit.draws).values())).shape[:2]
        has_likelihood = fit.model.has_likelihood(fit.data) and not fit.diagnostics.failed_chains
        small = has_likelihood and math.prod(shape) * len(rows) <= _MAX_POINTWISE
        values = (
            {"log_likelihood": compute_log_likelihood(fit)}
            if pointwise or (pointwise is None and small)
            else {}
        )
        if pointwise:
            replicates = predictions.simulate(fit, None, math.prod(shape), 0, shuffle=False)[
                :, rows
            ]
            values["posterior_predictive"] = replicates.reshape(*shape, -1).astype(dtype)
        path_labels = {"draw": _find_path_draws(fit)} if fit.paths and values else {}
        for name, y in values.items():
            coordinates = _make_sample_coordinates(y) | path_labels | row_coordinates
            group = xr.Dataset({"y": (("chain", "draw", "row"), y)}, coordinates)
            groups[name] = group.sortby("draw") if path_labels else group
    return xr.DataTree.from_dict(groups)


def _find_path_draws(fit: FitRecord) -> np.ndarray:
    """The index in `fit.draws` of each draw in `fit.paths`, found by its parameters.

    The paths are sampled from all sweeps. One that thinning left out gets an index past the last.
    """
    names = list(fit.diagnostics.rhat)

    def flatten_parameters(draws: dict[str, np.ndarray]) -> np.ndarray:
        parts = [draws[name][:_MATCHED_CHAIN_COUNT].swapaxes(0, 1) for name in names]
        return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=float)

    stored, sampled = flatten_parameters(fit.draws), flatten_parameters(fit.paths)
    scales = np.where(np.ptp(stored, axis=0) > 0, stored.std(axis=0), 1)
    tree = KDTree(stored / scales)
    indices = tree.query(sampled / scales, p=np.inf, distance_upper_bound=_MATCH_TOLERANCE)[1]
    is_unmatched = (indices == len(stored)) | pd.Index(indices).duplicated()
    indices[is_unmatched] = len(stored) + np.arange(is_unmatched.sum())
    return indices


def _make_sample_coordinates(values: np.ndarray) -> dict[str, Any]:
    return {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}


def _build_posterior_group(fit: FitRecord) -> xr.Dataset:
    variables, coordinates = {}, _make_sample_coordinates(next(iter(fit.draws.values())))
    for name, values in fit.draws.items():
        if name in ("chain", "draw") or "/" in name:
            raise InputError(f"a draw named {name!r} cannot be stored; rename it")
        axes = [f"{name}_dim_{i}" for i in range(values.ndim - 2)]
        for axis, size, names in zip(
            axes, values.shape[2:], _iterate_axis_labels(fit, name), strict=False
        ):
            usable = len(set(names)) == size and "\0" not in "".join(names)
            coordinates[axis] = np.array(names, object) if usable else np.arange(size)
        variables[name] = ("chain", "draw", *axes), values
    return xr.Dataset(variables, coordinates, {"inference_library": "jsm"})


def _iterate_axis_labels(fit: FitRecord, name: str) -> Iterator[list[str]]:
    """Yield the labels of each axis of the parameter `name`, or an empty list if it has none."""
    given = fit.model.get_element_names(fit.data).get(name, [])
    if name != "beta":
        yield [each.removeprefix(f"{name}[").removesuffix("]") for each in given]
    elif given:
        yield from (
            [given]
            if fit.draws[name].ndim == 3
            else [fit.data.column_names, list(map(str, fit.data.class_labels[1:]))]
        )
    yield from itertools.repeat([])


def convert_to_arviz(tree: xr.DataTree) -> Any:
    try:
        import arviz
    except ImportError:
        raise InputError("to_arviz needs ArviZ; install it, or use to_datatree") from None
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
