"""Binary and binomial regression."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.errors import InputError, make_unknown_name_error
from jsm.data.dataset import Data, require_data
from jsm.families import Family, Logistic
from jsm.families.stable import LatentFamily
from jsm.families.student_t import GammaMixture
from jsm.models.base import State
from jsm.models.categorical.binomial import (
    BinaryLikelihood,
    BinomialLikelihood,
    average_trial_weights,
)
from jsm.models.categorical.likelihood import Likelihood
from jsm.models.categorical.model import Categorical
from jsm_kernels.variates.polya_gamma import MAX_TERMS

_SCHEMES = ("polya_gamma", "holmes_held")


@final
class Binary(Categorical):
    """P(y = 1) = F(offset + intercept + X beta), where F is the distribution function of `link`.

    The second class is the event. With `trials` in the data, y counts the successes.

    Args:
        link: Any symmetric family. `Logistic()` is logit, `Normal()` probit, `StudentT(4)` robit.
        beta: `Flat`, `Normal`, `MultivariateNormal`, or a shrinkage prior such as `Horseshoe`.
        intercept: `Flat`, `Normal` or `CentredNormal`.
        scheme: How a logit is augmented: "polya_gamma", the default, or "holmes_held". Both give
            the same posterior.
    """

    link: Family = eqx.field(default_factory=Logistic)
    beta: Any = None
    intercept: Any = None
    scheme: str | None = eqx.field(default=None, static=True)
    has_event: ClassVar[bool] = True
    _optional_data: ClassVar[tuple[str, ...]] = ("offset", "trials")

    def __check_init__(self) -> None:
        if self.scheme is not None and self.scheme not in _SCHEMES:
            raise make_unknown_name_error("scheme", self.scheme, _SCHEMES)
        if self.scheme is not None and not isinstance(self.link, Logistic):
            raise InputError(f"scheme is only for the Logistic link, not {self.link}")

    @property
    def uses_polya_gamma(self) -> bool:
        return isinstance(self.link, Logistic) and self.scheme != "holmes_held"

    def label_data(self, data: Data) -> Data:
        require_data(data)
        if data.classes is None and (data.trials is not None or is_traced(data.y)):
            return data.with_classes(2)
        return super().label_data(data)

    def check_structure(self, data: Data) -> None:
        super().check_structure(data)
        if data.class_count > 2:
            raise InputError(
                f"{data.labels.response!r} has {data.class_count} classes ({data.labels.classes}), "
                "and Binary needs two; give trials for counts, or use Ordinal or Multinomial"
            )
        if data.trials is not None and isinstance(self.link, LatentFamily):
            raise InputError(f"trials cannot go with a {type(self.link).__name__} link")

    def check(self, data: Data, dtype: Any) -> None:
        super().check(data, dtype)
        if self.shrinks and data.trials is not None:
            problem = f"under a shrinkage prior, 'trials' is above the limit of {MAX_TERMS:,}"
            data.reject_rows(np.asarray(data.trials) > MAX_TERMS, problem, "split")

    def are_values_valid(self, data: Data) -> AnyArray:
        if not self.shrinks or data.trials is None:
            return data.is_valid
        return data.is_valid & ~(data.observed & (data.trials > MAX_TERMS)).any()

    def build_likelihood(self, data: Data) -> Likelihood:
        xp, observed = get_namespace(data), data.observed
        y, uses_polya_gamma = xp.where(observed, data.y, 0), self.uses_polya_gamma
        if data.trials is not None:
            return BinomialLikelihood(
                observed, y, xp.where(observed, data.trials, 0), uses_polya_gamma
            )
        return BinaryLikelihood(
            None if data.mask is None else observed, 2 * y - 1, uses_polya_gamma
        )

    def split_response(self, data: Data) -> tuple[AnyArray, AnyArray]:
        trials = data.observed if data.trials is None else data.trials
        return data.y[None], trials[None]

    def compute_probabilities(self, draw: State, eta: Array) -> Array:
        return self.link.at(draw).cdf(jnp.stack([-eta, eta])).T

    def log_likelihood(self, draw: State, data: Data) -> Array:
        link, eta = self.link.at(draw), self.compute_linear_predictor(draw, data)
        if data.trials is None:
            return link.log_cdf(jnp.where(data.y > 0, eta, -eta))
        counts = jnp.stack([data.y, data.trials - data.y])
        terms = jnp.where(counts > 0, counts * link.log_cdf(jnp.stack([eta, -eta])), 0)
        return gammaln(data.trials + 1) + jnp.sum(terms - gammaln(counts + 1), axis=0)

    def compute_outlier_weights(self, draw: State, data: Data) -> Array | None:
        if not isinstance(link := self.link.at(draw), GammaMixture):
            return None
        share = data.y if data.trials is None else data.y / data.trials
        return average_trial_weights(link, self.compute_linear_predictor(draw, data), share)

    def replicate(self, key: Array, draw: State, data: Data) -> Array:
        if data.trials is None:
            return super().replicate(key, draw, data)
        return jax.random.binomial(key, data.trials, self.compute_expectation(draw, data)[:, 1])

    def describe_response(self, data: Data) -> dict[str, str]:
        (other, event), counts = data.class_labels, data.cast().class_counts
        share = f"{counts[1]:,.0f} of {counts.sum():,.0f}"
        if data.trials is not None:
            return {"event": f"a success, in {share} trials"}
        return {"event": f"{data.labels.response} is {event!r}, not {other!r}, in {share} rows"}
