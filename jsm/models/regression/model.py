"""The regression model."""

from typing import Any, Self, final

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.models.base import Density, Evaluate, Sampler, State, evaluate_locally
from jsm.models.density import MarginalDensity, check_closed_density
from jsm.models.regression import search
from jsm.models.regression.binding import bind_dense, compute_setup, reject_ties
from jsm.models.regression.checks import limit_columns
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.regression.sandwich import adjust_coefficients
from jsm.models.regression.shrunk import bind_shrunk
from jsm.models.regression.specification import RegressionSpecification, require_numeric_data
from jsm.models.shrinkage.scales import PriorScales


@final
class Regression(RegressionSpecification):
    """y = offset + intercept + X beta + sigma e / sqrt(weights), with e from `errors`.

    Geweke (1993). A prior that is left out is proper, weak and scaled from the data; see `resolve`.

    Args:
        errors: The family of the errors.
        beta: `Flat`, `Normal`, `MultivariateNormal`, or a shrinkage prior such as `Horseshoe`.
        intercept: `Flat`, `Normal` or `CentredNormal`.
        sigma2: `InverseGamma`, `Jeffreys`, or a number that fixes it.
        shared_scale: One latent scale for all rows, which makes the errors multivariate t
            (Zellner 1976). Only for `StudentT` and `Cauchy`.
        adjust_covariance: Whether quantile regression's coefficient draws get the estimator's
            covariance, as by default. False gives the working posterior.
    """

    def bind(
        self, data: Data, searching: bool = True, evaluate: Evaluate = evaluate_locally
    ) -> RegressionSampler:
        require_numeric_data(data)
        sampler = (bind_shrunk if self.shrinks else bind_dense)(self, data, searching=searching)
        if not searching:
            return sampler
        sampler = reject_ties(self, sampler)
        return sampler if self.shrinks else search.attach_modes(sampler, evaluate)

    def build_density(self, sampler: Sampler, data: Data) -> Density:
        assert isinstance(sampler, RegressionSampler)
        check_closed_density(self.errors)
        if not self.has_likelihood(data):
            raise InputError("censored rows that share a scale have no closed-form density")
        block, unit = sampler.posterior.predictor.shrunk, sampler.posterior.scales.unit
        return MarginalDensity(sampler, None if block is None else block.prior, 0 * unit)

    @property
    def can_split_rows(self) -> bool:
        return not (self.shrinks or self.shared_scale)

    def can_skip_search(self, data: Data) -> bool:
        if self.shrinks:
            if not (search.needs_search(self, data) or PriorScales.build(self.beta).has_spike):
                return False
            block = (sampler := self.bind(data)).posterior.predictor.shrunk
            assert block is not None
            return block.supports is block.jump_blocks is sampler.unshrunk is sampler.pivots is None
        if not search.needs_search(self, data) or data.censoring is not None:
            return False
        sampler = reject_ties(self, bind_dense(self, data))
        return not (sampler.has_searched_starts or sampler.is_multimodal)

    def resolve(self, data: Data) -> Self:
        require_numeric_data(data)
        model, data = self.check_and_convert(data)
        bound = (
            bind_shrunk(model, data, searching=False)
            if self.shrinks
            else compute_setup(model, data)
        )
        return bound.model  # type: ignore[return-value]

    def adjust_draws(self, draws: State, data: Data) -> State:
        has_coefficients = "intercept" in draws or "beta" in draws
        return adjust_coefficients(self, draws, data) if has_coefficients else draws

    @property
    def _has_proper_priors(self) -> bool:
        parts = (getattr(self.beta, "controls", self.beta), self.intercept, self.sigma2)
        return all(getattr(prior, "proper", True) for prior in parts)

    def check_existence(self, data: Data) -> None:
        if not self._has_proper_priors and data.censoring is None:
            self.resolve(data)

    def check(self, data: Data, dtype: Any) -> None:
        require_numeric_data(data)
        if not self.shrinks:
            limit_columns(data)
        data.check(dtype)
        if self._has_proper_priors or data.censoring is None:
            return
        # A censored row's likelihood need not vanish anywhere, so the others must suffice alone.
        exact = data.cast()
        exact.mask, exact.censoring = exact.uncensored, None
        try:
            self.resolve(exact)
        except InputError as error:
            raise InputError(
                f"an improper prior must be backed by the uncensored rows, and for them {error}"
            ) from None
