"""Ordinal regression."""

import copy
import dataclasses
import itertools
from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm import priors
from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.distributions.coefficients import broadcast_per_column
from jsm.families import Family, Logistic
from jsm.families.student_t import GammaMixture
from jsm.models.base import State
from jsm.models.categorical.coordinates import CutpointPrior, Parameters
from jsm.models.categorical.defaults import Splits, mask_splits
from jsm.models.categorical.model import Categorical
from jsm.models.categorical.threshold import ThresholdLikelihood, condition_link
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.priors.draws import PriorDraws, compute_fitted_at_centre
from jsm_kernels.fusion import materialize_result
from jsm_kernels.linalg import dot
from jsm_kernels.variates.inversion import log_mass_between

_CUTPOINT_PRIORS = priors.Flat | priors.Normal | priors.CentredNormal
_MAX_UNROLLED = 12
_MAX_PRIOR_ROUNDS = 10_000


@final
class Ordinal(Categorical):
    """P(y <= k) = F(cutpoints[k] - offset - X beta), where F is the link's distribution function.

    The cutpoints take the place of an intercept (McCullagh 1980).

    Args:
        link, beta: As in `Binary`.
        cutpoints: `Flat`; or `Normal` or `CentredNormal` for each, restricted to rising order.
    """

    link: Family = eqx.field(default_factory=Logistic)
    beta: Any = None
    cutpoints: Any = None

    def __check_init__(self) -> None:
        if not isinstance(self.cutpoints, _CUTPOINT_PRIORS | None):
            raise InputError(
                "the prior on cutpoints must be priors.Flat, Normal or CentredNormal, not "
                f"{self.cutpoints!r}"
            )

    def check_structure(self, data: Data) -> None:
        super().check_structure(data)
        if data.labels.classes is not None and not data.labels.classes.ordered:
            raise InputError(
                f"the order of {data.labels.response!r} is unknown ({data.labels.classes}); list "
                "the labels from lowest to highest in classes, or use an ordered categorical"
            )

    def get_predictor_data(self, data: Data) -> Data:
        data = copy.copy(data)
        data.intercept = True
        return data

    def _get_means_and_precisions(self, data: Data) -> tuple[AnyArray, AnyArray]:
        xp, count = get_namespace(data), data.class_count - 1
        if isinstance(self.cutpoints, priors.Flat):
            return xp.zeros(count, data.y.dtype), xp.zeros(count, data.y.dtype)
        mean, sd = (
            broadcast_per_column(self.cutpoints, name, count, xp) for name in ("mean", "sd")
        )
        return mean, 1 / sd**2

    def build_intercept_prior(self, data: Data) -> Any:
        if not isinstance(self.cutpoints, priors.Normal | priors.CentredNormal):
            return self.cutpoints
        means, precisions = self._get_means_and_precisions(data)
        mean = (means * precisions).sum() / precisions.sum()
        return dataclasses.replace(self.cutpoints, mean=-mean, sd=precisions.sum() ** -0.5)

    def with_priors(self, explicit: CoefficientPriors, data: Data) -> Self:
        cutpoints, level = self.cutpoints, explicit.intercept
        if cutpoints is None:
            cutpoints = dataclasses.replace(level, sd=level.sd * (data.class_count - 1) ** 0.5)
        return dataclasses.replace(self, beta=explicit.beta, cutpoints=cutpoints)

    def build_likelihood(self, data: Data) -> "OrdinalLikelihood":
        codes = get_namespace(data).where(data.observed, data.y, 0)
        return OrdinalLikelihood(None if data.mask is None else data.observed, codes)

    @property
    def level_prior(self) -> Any:
        return self.cutpoints

    def build_cutpoint_prior(self, data: Data) -> CutpointPrior:
        return CutpointPrior(*self._get_means_and_precisions(data), _compute_cut_weights(data))

    def split_response(self, data: Data) -> tuple[AnyArray, AnyArray]:
        middle = get_namespace(data).argmax(_compute_cut_weights(data))
        return (data.y > middle)[None], data.observed[None]

    def build_search_splits(self, data: Data) -> Splits:
        """At the first and the last cut, since a row far out in X is beyond one of them."""
        xp, counts = get_namespace(data), data.class_counts + 0.5
        below = counts.cumsum()[:-1]
        cuts = xp.log(below / (counts.sum() - below))
        ends = np.array([[0], [len(cuts) - 1]])
        trials = xp.stack([data.observed] * 2)
        return mask_splits(
            data, data.y > ends, trials, _compute_cut_weights(data) @ cuts - cuts[ends]
        )

    def build_constraints(self, X: np.ndarray, has_intercept: bool, data: Data) -> np.ndarray:
        X, y = X[data.observed], data.y[data.observed]
        present, codes = np.unique(y, return_inverse=True)
        cuts = np.eye(len(present))[:, : (len(present) - 1) * has_intercept]
        bottom, top = present[[0, -1]] if has_intercept else (0, data.class_count - 1)
        over, under = np.column_stack([X, -cuts[codes - 1]]), np.column_stack([-X, cuts[codes]])
        return np.concatenate([over[y > bottom], under[y < top]])

    def compute_probabilities(self, draw: State, eta: Array) -> Array:
        edges = draw["cutpoints"][:, None] - eta
        tails = jnp.pad(
            materialize_result(self.link.at(draw).cdf, -jnp.abs(edges)), ((1, 1), (0, 0))
        )
        # F is 1 - tail above zero. Kept apart from the 1, a small tail is not rounded away.
        above = jnp.pad(edges > 0, ((1, 1), (0, 0)), constant_values=(False, True))
        return (jnp.diff(jnp.where(above, -tails, tails), axis=0) + (above[1:] ^ above[:-1])).T

    def _compute_error_bounds(self, draw: State, data: Data) -> tuple[Array, Array]:
        edges = jnp.pad(draw["cutpoints"], 1, constant_values=(-jnp.inf, jnp.inf))
        codes, eta = data.y.astype(jnp.int32), self.compute_linear_predictor(draw, data)
        return edges[codes] - eta, edges[codes + 1] - eta

    def log_likelihood(self, draw: State, data: Data) -> Array:
        return log_mass_between(self.link.at(draw).log_cdf, *self._compute_error_bounds(draw, data))

    def compute_outlier_weights(self, draw: State, data: Data) -> Array | None:
        if not isinstance(link := self.link.at(draw), GammaMixture):
            return None
        return link.weight_between(*self._compute_error_bounds(draw, data))

    def draw_priors(self, source: PriorDraws, data: Data) -> dict[str, np.ndarray]:
        if isinstance(self.cutpoints, priors.Flat):
            raise InputError("Flat() on cutpoints is improper, so nothing can be drawn from it")
        draws = super().draw_priors(source, data)
        means, precisions = self._get_means_and_precisions(data)
        alike, found = np.ptp(means) == 0 and np.ptp(precisions) == 0, np.zeros((0, len(means)))
        for _ in range(_MAX_PRIOR_ROUNDS):
            cuts = source.random.normal(means, precisions**-0.5, (source.count, len(means)))
            found = np.vstack(
                [found, np.sort(cuts) if alike else cuts[np.all(np.diff(cuts) > 0, 1)]]
            )
            if len(found) >= source.count:
                shifts = compute_fitted_at_centre(self.cutpoints, draws)[:, None]
                return draws | {"cutpoints": found[: source.count] + shifts}
        raise InputError("the cutpoints' priors are so seldom in order that none can be drawn")

    def get_element_names(self, data: Data) -> dict[str, list[str]]:
        names = [f"cutpoints[{low}|{high}]" for low, high in itertools.pairwise(data.class_labels)]
        return super().get_element_names(data) | {"cutpoints": names}


def _compute_cut_weights(data: Data) -> AnyArray:
    """Each cut's share of the information."""
    counts = data.class_counts + 0.5
    below = counts.cumsum()[:-1] / counts.sum()
    return below * (1 - below) / (below * (1 - below)).sum()


@final
class OrdinalLikelihood(ThresholdLikelihood):
    codes: Array

    def _select_by_code(self, by_class: Array) -> Array:
        if len(by_class) > _MAX_UNROLLED:
            return by_class[self.codes.astype(jnp.int32)]
        values = by_class[0]  # selections fuse and vectorise, and a gather does neither
        for code in range(1, len(by_class)):
            values = jnp.where(self.codes == code, by_class[code], values)
        return values

    def compute_error_bounds(
        self, cuts: Array, eta: Array, factors: Any = 1
    ) -> tuple[Array, Array]:
        lower, upper = (
            (self._select_by_code(jnp.pad(cuts, ends)) - eta) * factors for ends in ((1, 0), (0, 1))
        )
        lowest, highest = self.codes == 0, self.codes == len(cuts)
        return jnp.where(lowest, -jnp.inf, lower), jnp.where(highest, jnp.inf, upper)

    def compute_log_likelihood(self, parameters: Parameters, eta: Array, state: State) -> Array:
        (link, factors), cuts = condition_link(parameters.link, state), parameters.cuts
        lower, upper = self.compute_error_bounds(cuts, eta[0], factors)
        if not isinstance(link, Logistic):
            return jnp.sum(self.where_observed(log_mass_between(link.log_cdf, lower, upper), 0))
        # F(b) - F(a) is F(b) F(-a) (1 - exp(a - b)), and the last is the same throughout a class.
        chosen = self.codes == jnp.arange(1, len(cuts), dtype=eta.dtype)[:, None]
        inner = jnp.sum(self.where_observed(chosen, False), axis=1, dtype=eta.dtype)
        of_increments = dot(inner, jnp.log(-jnp.expm1(-jnp.where(inner > 0, jnp.diff(cuts), 1))))
        one = jnp.ones((), eta.dtype)
        of_upper = link.total_log_cdf(upper, one, self.observed)
        return of_upper + link.total_log_cdf(lower, -one, self.observed) + of_increments
