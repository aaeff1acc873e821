"""Plots of families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

from jsm.common.errors import InputError
from jsm.families import Family

_MIXING_DRAWS = 200_000


def plot_families(*families: Family) -> Any:
    """A matplotlib figure of the families' densities, mixing distributions and weight functions.

    Each is scaled to unit variance. One with no variance keeps its unit scale, and is dashed.
    """
    if not families or not all(isinstance(family, Family) for family in families):
        raise InputError("give one or more families, such as jsm.StudentT(5)")
    figure, (density, mixing, weight) = pyplot.subplots(
        1, 3, figsize=(12, 4.2), layout="constrained"
    )
    x, levels = np.linspace(-5, 5, 400), np.linspace(0, 1, 801)[1:-1]
    for family in families:
        variance = float(family.variance())
        finite = np.isfinite(variance)
        scale, style = (np.sqrt(variance), "-") if finite else (1.0, "--")
        label = f"{family}" if finite else f"{family}, no variance"
        density.plot(
            x, scale * np.exp(family.log_density(jnp.asarray(scale * x))), style, label=label
        )
        draws = np.asarray(family.sample_variances(jax.random.key(0), _MIXING_DRAWS)) / scale**2
        mixing.plot(np.quantile(draws, levels), levels, style)
        weight.plot(x, scale**2 * np.asarray(family.weight(jnp.asarray(scale * x))), style)
    density.set(title="Density", xlabel="x", yscale="log", ylim=(1e-4, 2))
    mixing.set(title="Distribution function of V", xlabel="V", xscale="log", xlim=(0.01, 100))
    weight.set(title="Weight, E[1 / V | x]", xlabel="x", ylim=(0, 4))
    figure.legend(loc="outside lower center", ncols=min(len(families), 3), frameon=False)
    return figure
