"""Setting up a volatility model on data: its mean, its default priors and its coordinates."""

import dataclasses
from typing import Any

import numpy as np

from jsm import priors
from jsm.common.arrays import AnyArray, get_namespace, median
from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.distributions.base import ScalarPrior
from jsm.distributions.coefficients import broadcast_per_column
from jsm.families import StudentT
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.models.parts.dense import DenseBlock
from jsm.models.regression.binding import compute_setup
from jsm.models.regression.model import Regression
from jsm.models.series.base import compute_nan_if_invalid
from jsm.models.series.coordinates import Scalar, build_scalar_block, list_family_scalars
from jsm.models.volatility import returns
from jsm.models.volatility.posterior import MuTransform, VolatilityPosterior
from jsm.models.volatility.sampler import VolatilitySampler
from jsm.models.volatility.specification import VolatilitySpecification
from jsm.models.volatility.zeros import find_tick, find_zeros
from jsm_kernels.series.mixtures import MIXTURES


def resolve_zeros(
    model: VolatilitySpecification, data: Data
) -> tuple[VolatilitySpecification, Data]:
    """The model with an explicit resolution, and the data with the unexplained zeros masked.

    On the host, a resolution of None stands for no tick.
    """
    zeros = find_zeros(data)
    if model.resolution is None:
        tick = find_tick(zeros)
        if get_namespace(data) is not np or tick > 0:
            model = dataclasses.replace(model, resolution=tick)
    return model, zeros.mask_excluded(model.resolution)


def bind(model: VolatilitySpecification, data: Data) -> VolatilitySampler:
    xp, dtype = get_namespace(data), data.y.dtype
    model, rows = resolve_zeros(model, data)
    mean, explicit = _bind_mean(model, rows)
    fields = returns.pad_series(data, rows, mean)
    observed, rounding = (
        fields["observed"],
        0 if model.resolution is None else model.resolution**2 / 12,
    )
    squares = fields["first_residuals"] ** 2 + rounding
    rough, level = returns.estimate_log_variances(squares, observed)
    Z, _, deviations = returns.centre_regressors(data, fields["span"])
    size = xp.sqrt(median(squares, observed & (squares > 0)))
    model = dataclasses.replace(
        model, **explicit._asdict(), **_build_default_priors(model, size, deviations)
    )
    model = model.convert(data, dtype, xp)[0]
    valid = model.in_range() & model.has_scale() & model.errors.is_symmetric()
    valid &= rows.is_valid & xp.isfinite(size) & xp.isfinite(Z).all() & (deviations > 0).all()
    scalars = build_scalar_block(_list_scalars(model, level, deviations), xp, dtype)
    if "mu" in scalars.names and scalars.transform is not None:
        transform = MuTransform(scalars.transform, xp.asarray(fields["span"], dtype))
        scalars = dataclasses.replace(scalars, transform=transform)
    posterior = VolatilityPosterior(
        model=model,
        scalars=scalars,
        tuned_proposal=None,
        linearization_point=rough,
        mixture=MIXTURES[model.components],
        **fields,
    )
    return VolatilitySampler(model, posterior, compute_nan_if_invalid(valid, size))


def _bind_mean(
    model: VolatilitySpecification, rows: Data
) -> tuple[DenseBlock | None, CoefficientPriors]:
    if not rows.intercept and not rows.X.shape[1]:
        return None, CoefficientPriors(None, None)
    # Heavy tails make the regression's origin a fit that the calm days lead.
    errors = StudentT(get_namespace(rows).asarray(3, rows.y.dtype))
    setup = compute_setup(Regression(errors, model.beta, model.intercept), rows, searching=False)
    return DenseBlock.build(
        setup.problem, setup.build_whitening(rows)
    ), setup.model.coefficient_priors


def _build_default_priors(
    model: VolatilitySpecification, size: AnyArray, deviations: AnyArray
) -> dict[str, Any]:
    """The priors left out. `size` is the median size of a residual."""
    xp, sd = get_namespace(size), size / 0.6745
    defaults = {
        "mu": priors.Normal(2 * xp.log(sd), 10.0),
        "phi": priors.Beta(5.0, 1.5, -1.0, 1.0),
        "sigma2": priors.Gamma(0.5, 0.5),
    }
    if model.leverage:
        defaults["rho"] = priors.Beta(4.0, 4.0, -1.0, 1.0)
    if model.jumps:
        defaults["jump_probability"] = priors.Beta(2.0, 100.0)
        defaults["jump_sd"] = priors.InverseGamma(3.0, 10 * sd)
    if len(deviations):
        defaults["gamma"] = priors.Normal(0.0, 1 / deviations)
    elif model.gamma is not None:
        raise InputError("gamma needs regressors for the log variance, and the data have none")
    return {name: prior for name, prior in defaults.items() if getattr(model, name) is None}


def _list_scalars(
    model: VolatilitySpecification, level: AnyArray, deviations: AnyArray
) -> dict[str, Scalar]:
    scalars = {
        "mu": Scalar(model.mu, level),
        "phi": Scalar(model.phi, 0.94),
        "sigma2": Scalar(model.sigma2, 0.05),
        **list_family_scalars(model.errors),
    }
    if model.leverage:
        scalars["rho"] = Scalar(model.rho, 0.0)
    for j, prior in enumerate(_list_gamma_priors(model, len(deviations))):
        scalars[f"gamma[{j}]"] = Scalar(prior, 0.0, 0.1 / deviations[j])
    if model.jumps:
        scalars |= {name: Scalar(getattr(model, name)) for name in ("jump_probability", "jump_sd")}
    return scalars


def _list_gamma_priors(model: VolatilitySpecification, count: int) -> list[Any]:
    if model.gamma is None:
        return []
    xp, free = get_namespace(model), isinstance(model.gamma, ScalarPrior)
    prior = model.gamma if free else priors.Normal(model.gamma, xp.ones_like(model.gamma))
    means, sds = (broadcast_per_column(prior, name, count, xp) for name in ("mean", "sd"))
    return [priors.Normal(means[j], sds[j]) if free else means[j] for j in range(count)]
