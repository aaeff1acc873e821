"""Combinations of settings, of which the default run takes every other one."""

import itertools

import numpy as np
import pytest

DTYPES = [np.float64, np.float32]


def alternating(one_in=2, /, **axes):
    """Parametrise over every combination. Those that `pytest -m exhaustive` adds are a
    chequerboard, so that with two axes the rest hold each value, and with three each pair.
    With `one_in` 4, each value of the first axis gets one of the other two's four combinations."""
    cases, weights = [], [1, 1, one_in // 2][: len(axes)]
    for chosen in itertools.product(*map(enumerate, axes.values())):
        places, values = zip(*chosen, strict=True)
        name = "-".join(getattr(value, "__name__", str(value)) for value in values)
        marks = [pytest.mark.exhaustive] * bool(np.dot(places, weights) % one_in)
        cases.append(pytest.param(*values, id=name, marks=marks))
    return pytest.mark.parametrize(",".join(axes), cases, indirect=["dtype"] * ("dtype" in axes))


def mostly_exhaustive(cases, *always):
    """Parametrise `name` over the cases, of which the default run takes only these."""
    marked = [pytest.param(n, marks=[pytest.mark.exhaustive] * (n not in always)) for n in cases]
    return pytest.mark.parametrize("name", marked)
