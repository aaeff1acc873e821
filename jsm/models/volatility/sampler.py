"""A volatility model's sweep, and what the engine asks of it."""

from collections.abc import Mapping
from typing import Any, Self, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.data.dataset import Data
from jsm.models.base import Model, State, Update, bind_updates
from jsm.models.series.sampler import SeriesSampler
from jsm.models.volatility import returns, transport, updates
from jsm.models.volatility.posterior import VolatilityPosterior
from jsm.models.volatility.specification import VolatilitySpecification
from jsm.models.volatility.zeros import find_zeros
from jsm_kernels import Proposal, streams


@final
class VolatilitySampler(SeriesSampler):
    model: VolatilitySpecification
    posterior: VolatilityPosterior
    nan_if_invalid: Array

    def list_updates(self) -> dict[str, Update]:
        posterior = self.posterior
        return bind_updates(
            posterior,
            ("path", updates.update_log_variances, True),
            ("parameters", transport.update_parameters, posterior.main_block.stop),
            ("precisions", updates.update_precisions, posterior.has_precisions),
            ("jumps", updates.update_jumps, self.model.jumps),
            ("roundings", updates.draw_roundings, self.model.resolution is not None),
            ("coefficients", updates.draw_coefficients, posterior.mean is not None),
        )

    def bind_data(self, data: Data) -> Self:
        """The tick stays, and the regressors of h are centred anew."""
        rows, mean = find_zeros(data).mask_excluded(self.model.resolution), self.posterior.mean
        return self.replace_posterior(
            **returns.pad_series(data, rows, mean and mean.bind_data(rows), self.posterior.span)
        )

    def get_transient_arrays(self) -> list[Any]:
        own = self.posterior
        of_mean = own.mean and own.mean.regression.get_row_arrays()
        return [own.observed, own.first_residuals, own.regressors, of_mean]

    def with_proposal(self, proposal: Proposal, fitted: Array) -> Self:
        point = transport.find_linearization_point(self.posterior, proposal.centre)
        return self.replace_posterior(tuned_proposal=(proposal, fitted), linearization_point=point)

    def init(self, key: Array, chain: Array) -> State:
        keys = streams.split(key, 2)
        return self._build_state(keys[1], self.draw_initial_position(keys[0]), {})

    def convert_draw_to_state(self, key: Array, draw: State) -> State:
        keys = streams.split(key, 2)
        state = self._build_state(keys[1], self.convert_to_position(keys[0], draw), draw)
        for name in {"precisions", "jumps"} & set(draw):
            state[name] = jnp.where(
                self.posterior.observed, jnp.pad(draw[name], (0, 1)), state[name]
            )
        if self.model.resolution is None:
            return state
        return state | updates.draw_roundings(keys[1], state, self.posterior)

    def _build_state(self, key: Array, position: Array, draw: State) -> State:
        """With whatever `draw` lacks filled in."""
        posterior, zeros = self.posterior, jnp.zeros_like(self.posterior.first_residuals)
        mu = posterior.scalars.constrain(position)["mu"]
        h = jnp.append(draw["log_variance"], mu) if "log_variance" in draw else zeros + mu
        h = h.at[posterior.span].set(draw["h_next"]) if draw else h
        state = {"parameters": position, **posterior.with_path(h - mu)}
        if (mean := posterior.mean) is not None:
            dispersed = 3 * streams.normal(key, (mean.size,), zeros.dtype)
            state["coefficients"] = mean.whitening.convert_from_draw(draw) if draw else dispersed
        if posterior.has_precisions:
            state["precisions"] = zeros + 1
        if self.model.jumps:
            state["jumps"] = zeros
        if self.model.resolution is not None:
            state["roundings"] = zeros + self.model.resolution / 4
        return state

    def redraw_latents(self, key: Array, state: State) -> State:
        is_exact = self.posterior.has_precisions and not self.model.leverage
        return updates.update_precisions(key, state, self.posterior) if is_exact else {}

    def get_latents(self, state: State) -> State:
        mu = self.posterior.scalars.constrain(state["parameters"])["mu"]
        names = [name for name in ("precisions", "jumps", "roundings") if name in state]
        return {"log_variance": mu + state["path"][:-1]} | {n: state[n][:-1] for n in names}

    @property
    def always_stored(self) -> tuple[str, ...]:
        return ("parameters", "next", *["coefficients"] * (self.posterior.mean is not None))

    @property
    def keepable_entries(self) -> Mapping[str, str]:
        latents = ["precisions"] * self.posterior.has_precisions + ["jumps"] * self.model.jumps
        return {"log_variance": "path"} | {name: name for name in latents}

    def convert_state_to_draw(self, key: Array, state: State, keep: tuple[str, ...]) -> State:
        scalars, mean = self.posterior.scalars, self.posterior.mean
        mu = scalars.constrain(state["parameters"])["mu"]
        draw = {} if mean is None else mean.whitening.convert_to_draw(state["coefficients"])
        draw |= scalars.convert_to_draw(state["parameters"]) | {"h_next": mu + state["next"][0]}
        for name in keep:
            draw[name] = (
                mu + state["path"][:-1] if name == "log_variance" else self._mask(state[name])
            )
        return {name: each + self.nan_if_invalid for name, each in draw.items()}

    def _mask(self, values: Array) -> Array:
        return jnp.where(self.posterior.observed, values, np.nan)[:-1]

    def compute_row_values(self, state: State) -> State:
        posterior = self.posterior
        parameters = posterior.build_parameters(state["parameters"])
        h = parameters.values["mu"] + state["path"][:-1]
        x = parameters.standardise(posterior.compute_residuals(state), state["path"])
        x = jnp.where(posterior.observed, x, 1)
        rows = {
            "log_variance": h,
            "volatility": jnp.exp(h / 2),
            "residual": self._mask(x / parameters.scale),
        }
        if posterior.has_precisions:
            rows["weight"] = self._mask(parameters.errors.outlier_weight(x))
        if self.model.jumps:
            rows["jump_probability"] = self._mask((state["jumps"] != 0).astype(h.dtype))
        return rows

    @property
    def path_variable_names(self) -> tuple[str, ...]:
        return ("log_variance",)

    def has_revised_defaults(self, given: Model, data: Data) -> bool:
        assert isinstance(given, VolatilitySpecification)
        if given.resolution is None and self.model.resolution is not None:
            return True
        zeros = find_zeros(data.cast())
        return bool(np.any(zeros.is_closed if given.resolution else zeros.shifted_value))

    def get_nonconstant_names(self) -> list[str]:
        return ["h_next"]

    def list_notes(self, data: Data) -> list[str]:
        residuals = np.asarray(self.posterior.first_residuals)[np.asarray(self.posterior.observed)]
        return returns.list_notes(data.cast(), residuals, self.model.resolution)

    @property
    def workspace_size(self) -> int:
        return 24 * len(self.posterior.observed)
