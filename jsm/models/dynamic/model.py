"""The dynamic linear model, and its set-up on data."""

import dataclasses
from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm import priors
from jsm.common.arrays import get_namespace
from jsm.common.errors import InputError, check_count
from jsm.common.parameters import Range
from jsm.data.columns import as_columns, find_column_indices
from jsm.data.dataset import Data
from jsm.distributions.coefficients import broadcast_per_column
from jsm.families import Family, Normal, StudentT
from jsm.models.base import Density, Sampler, State
from jsm.models.dynamic import checks, defaults, forecast
from jsm.models.dynamic.components import Components
from jsm.models.dynamic.density import DynamicDensity
from jsm.models.dynamic.edges import find_edges
from jsm.models.dynamic.posterior import DynamicPosterior, Origin, centre_series, subtract_offset
from jsm.models.dynamic.sampler import DynamicSampler
from jsm.models.dynamic.search import supports_search
from jsm.models.location_scale import LocationScale
from jsm.models.series.base import Future, SeriesModel, compute_nan_if_invalid, count_unpadded_rows
from jsm.models.series.coordinates import Scalar, build_scalar_block, list_family_scalars
from jsm.priors.draws import PriorDraws
from jsm_kernels import streams

_MAX_STATES = 64


@final
class Dynamic(SeriesModel, LocationScale):
    """y[t] = offset + level[t] + seasonal[t] + X[t] beta[t] + sigma e[t], with e from `errors`.

    Each component takes a random step, its own sigma times a draw of `innovations` (Carlin, Polson
    and Stoffer 1992). A variance is a prior, or a number that fixes it; a component's may be 0.

    Args:
        level: Whether the level is a random walk. If not, it is the data's intercept.
        trend: Whether the level has a slope, which is a random walk too.
        seasonal: The rows in a period. Any period's effects sum to one step.
        varying: The names or positions of the columns whose coefficients are random walks, or True
            for all. The others are constant.
        beta_sigma2: For every varying coefficient, or a list with an entry for each.
        initial: A `Normal` prior on the states at the first row: the level, the slope, the last
            period - 1 seasonal effects from the newest, and the coefficients.
    """

    level: bool = eqx.field(default=True, static=True)
    trend: bool = eqx.field(default=False, static=True)
    seasonal: int | None = eqx.field(default=None, static=True)
    varying: Any = eqx.field(default=(), static=True)
    errors: Family = eqx.field(default_factory=StudentT)
    innovations: Family = eqx.field(default_factory=Normal)
    sigma2: Any = None
    level_sigma2: Any = None
    trend_sigma2: Any = None
    seasonal_sigma2: Any = None
    beta_sigma2: Any = None
    initial: Any = None

    def __post_init__(self) -> None:
        if self.varying is not True:
            self.varying = as_columns("varying", () if self.varying is False else self.varying)
        if isinstance(self.beta_sigma2, list):
            self.beta_sigma2 = tuple(self.beta_sigma2)

    def get_limits(self) -> dict[str, Range]:
        names = (f"{name}_sigma2" for name in ("level", "trend", "seasonal", "beta"))
        return {"sigma2": Range(lower=0)} | dict.fromkeys(names, Range(0, includes_lower=True))

    def __check_init__(self) -> None:
        self.check_fields(("errors", "innovations"), ("level", "trend"))
        if self.seasonal is not None:
            check_count("seasonal, the rows in a period,", self.seasonal, 2, _MAX_STATES)
        if self.trend and not self.level:
            raise InputError("trend needs level=True; level_sigma2=0 makes the trend smooth")
        needs = {"level": "level", "trend": "trend", "seasonal": "seasonal", "beta": "varying"}
        for name, flag in needs.items():
            if getattr(self, f"{name}_sigma2") is not None and not getattr(self, flag):
                raise InputError(f"{name}_sigma2 needs {flag} to be set")
        if not (self.level or self.seasonal or self.varying):
            raise InputError("nothing in this model changes with time; use Regression")
        if not isinstance(self.initial, priors.Normal | None):
            raise InputError(f"initial must be priors.Normal, not {self.initial!r}")

    def components(self, data: Data) -> Components:
        count = data.X.shape[-1]
        if self.varying and not count:
            raise InputError("varying needs predictors, and the data have none")
        varying = (
            range(count)
            if self.varying is True
            else find_column_indices("varying", self.varying, data)
        )
        period = int(self.seasonal or 1)
        parts = Components(self.level, data.intercept, self.trend, period, count, tuple(varying))
        if parts.size > _MAX_STATES:
            raise InputError(
                f"the model has {parts.size:,} states, and the limit is {_MAX_STATES}; for a long "
                "period, use a few sines and cosines as predictors"
            )
        return parts

    def convert(self, data: Data, dtype: Any, xp: Any) -> tuple[Self, Data]:
        self.check_structure(data)
        model = dataclasses.replace(self, varying=self.components(data).varying)
        return SeriesModel.convert(model, data, dtype, xp)

    def check(self, data: Data, dtype: Any) -> None:
        super().check(data, dtype)
        parts, rows = self.components(data), self.label_data(data).without_missing().cast()
        checks.check_identifiability(subtract_offset(rows), rows, parts)

    def get_element_names(self, data: Data) -> dict[str, list[str]]:
        parts, columns = self.components(data), data.column_names
        states, variances = parts.get_state_names(columns), self._variances(parts)
        free = [j for k, j in enumerate(parts.varying) if _is_free(variances[f"beta{k}"])]
        return {
            "beta": [columns[j] for j in parts.constant],
            "beta_sigma": [f"beta_sigma[{columns[j]}]" for j in free],
            "last_state": [f"last_state[{states[i]}]" for i in parts.changing],
        }

    def get_prior_labels(self, name: str, data: Data) -> list[str]:
        return self.components(data).get_state_names(data.column_names)

    @property
    def seasonal_period(self) -> int | None:
        return self.seasonal

    def describe(self) -> dict[str, str]:
        flags = ("level", "trend", "varying")
        return {name: text for name, text in super().describe().items() if name not in flags}

    def list_result_notes(self, draws: Any, rows: Any, data: Data) -> list[str]:
        notes = checks.list_uneven_date_notes(data)
        if "weight" in rows and isinstance(self.innovations, Normal):
            notes += checks.list_outlier_run_notes(rows["residual"].mean, draws, data)
        return notes

    def can_skip_search(self, data: Data) -> bool:
        posterior = self.bind(data).posterior
        return supports_search(posterior) and not find_edges(posterior).ranks.any()

    def compute_outlier_weights(self, draw: State, data: Data) -> Array | None:
        if isinstance(self.errors, Normal):
            return None
        residuals = (data.y - self.location(draw, data)) / self.sigma(draw)
        return self.errors.at(draw).outlier_weight(residuals)

    def _variances(self, parts: Components) -> dict[str, Any]:
        """Each innovation's prior, or fixed value, by the name of its component."""
        betas, count = self.beta_sigma2, len(parts.varying)
        betas = betas if isinstance(betas, tuple) else (betas,) * count
        if len(betas) != count:
            raise InputError(f"beta_sigma2 has {len(betas)} entries, but {count} columns vary")
        own = {name: getattr(self, f"{name}_sigma2", None) for name in parts.moving}
        return own | {f"beta{k}": prior for k, prior in enumerate(betas)}

    def bind(self, data: Data, searching: bool = True, evaluate: Any = None) -> DynamicSampler:
        xp, parts, rows = get_namespace(data), self.components(data), data.without_missing()
        y, observed = subtract_offset(rows), rows.observed
        sizes, span = defaults.Sizes.of(y, rows, parts), count_unpadded_rows(data)
        units = sizes.units(parts)
        model = self._with_defaults(parts, sizes).convert(data, y.dtype, xp)[0]
        # Heavy tails at the start hold a chain in the mode that it starts in.
        starts = {"nu": 2.0} if isinstance(model.errors, StudentT) else {}
        is_normal = isinstance(model.innovations, Normal)  # others' sigmas are searched for in logs
        scalars = list_family_scalars(model.errors, starts=starts)
        scalars["sigma2"] = Scalar(
            model.sigma2, sizes.change**2 / 3, uses_softplus_transform=is_normal
        )
        for name, prior in model._variances(parts).items():
            start = (sizes.change * units[name]) ** 2 / 20
            scalars[parts.variance_names[name]] = Scalar(
                prior, start, uses_softplus_transform=is_normal
            )
        scalars |= list_family_scalars(model.innovations, "innovation_")

        column_centres = xp.where(
            np.isin(np.arange(parts.columns), parts.constant), sizes.x_centres, 0
        )
        origin = Origin(
            sizes.centre, xp.pad(column_centres * parts.has_level, (parts.first_column, 0))
        )
        mean, sd = (
            broadcast_per_column(model.initial, name, parts.size, xp) for name in ("mean", "sd")
        )
        root = (
            xp.eye(parts.size, dtype=y.dtype)
            - np.eye(parts.size, 1, dtype=y.dtype) * origin.column_centres
        )
        valid = model.in_range() & rows.is_valid & xp.isfinite(sd).all() & xp.isfinite(sizes.change)
        posterior = DynamicPosterior(
            scalars=build_scalar_block(scalars, xp, y.dtype),
            tuned_proposal=None,
            errors=model.errors,
            innovations=model.innovations,
            origin=origin,
            first_mean=origin.convert_to_internal(mean),
            first_root=root / sd[:, None],
            components=parts,
            **centre_series(data, parts, origin),
        )
        first_errors = defaults.compute_spikes(posterior.y, observed, span) / sizes.change
        return DynamicSampler(
            model, posterior, compute_nan_if_invalid(valid, y), first_errors, searching
        )

    def build_density(self, sampler: Sampler, data: Data) -> Density:
        assert isinstance(sampler, DynamicSampler)
        return DynamicDensity(sampler)

    def _with_defaults(self, parts: Components, sizes: defaults.Sizes) -> Self:
        chosen: dict[str, Any] = {
            name: sizes.build_variance_prior(sizes.units(parts)[name]) if prior is None else prior
            for name, prior in self._variances(parts).items()
        }
        betas = tuple(chosen.pop(f"beta{k}") for k in range(len(parts.varying)))
        return dataclasses.replace(
            self,
            sigma2=sizes.build_error_prior() if self.sigma2 is None else self.sigma2,
            beta_sigma2=betas or None,
            initial=self.initial or sizes.build_initial_prior(parts),
            **{f"{name}_sigma2": prior for name, prior in chosen.items()},
        )

    def location(self, draw: State, data: Data) -> Array:
        return draw["signal"]

    def draw_priors(self, source: PriorDraws, data: Data) -> dict[str, np.ndarray]:
        parts = self.components(data)
        variances = {f"{name}_sigma2": prior for name, prior in self._variances(parts).items()}
        shapes = {f"innovation_{name}": prior for name, prior in self.innovations.priors.items()}
        draws = source.scalars({"sigma2": self.sigma2} | variances | self.errors.priors | shapes)
        if betas := [draws.pop(name) for name in list(draws) if name.startswith("beta")]:
            draws["beta_sigma"] = np.column_stack(betas)
        return draws | {"initial": source.vector(self.initial, "initial", parts.size)}

    def get_innovation_sigmas(self, draw: State, parts: Components) -> Array:
        betas = iter(draw.get("beta_sigma", ()))

        def sigma(name: str, variance: Any) -> Any:
            if not _is_free(variance):
                return variance**0.5
            return next(betas) if name.startswith("beta") else draw[f"{name}_sigma"]

        return jnp.stack([sigma(*each) for each in self._variances(parts).items()])

    def generate(self, key: Array, draw: State, data: Data) -> State:
        keys, parts = streams.split(key, 2), self.components(data)
        shape = (len(data.y) - 1, len(parts.moving))
        family = self.innovations.at(draw, "innovation_")
        steps = self.get_innovation_sigmas(draw, parts) * family.sample(keys[0], shape)
        states = parts.system(data.y.dtype).evolve(draw["initial"], steps)
        signal = jnp.sum(parts.loadings(data) * states, axis=1)
        made = {"signal": signal if data.offset is None else signal + data.offset}
        return made | parts.split(states[-1])[0] | {"y": self.replicate(keys[1], draw | made, data)}

    def horizon(self, fitted: Data, new: Data) -> forecast.Horizon:
        return forecast.horizon(self.components(fitted), new)

    def simulate(self, key: Array, draw: State, horizon: Any, y: Array, cumulative: bool) -> Future:
        innovations = self.innovations.at(draw, "innovation_")
        sigmas = self.get_innovation_sigmas(draw, horizon.components)
        return forecast.simulate(key, self, innovations, sigmas, draw, horizon, y, cumulative)


def _is_free(prior: Any) -> bool:
    return isinstance(prior, priors.Prior | None)
