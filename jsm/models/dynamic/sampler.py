"""A dynamic model's sweep, and what the engine asks of it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import get_namespace
from jsm.data.dataset import Data
from jsm.families.stable import LatentFamily
from jsm.models.base import State, Update, bind_updates
from jsm.models.dynamic import jumps, search, updates
from jsm.models.dynamic.edges import Edges, find_edges
from jsm.models.dynamic.posterior import ERRORS, INNOVATIONS, DynamicPosterior, centre_series
from jsm.models.dynamic.starts import compute_initial_position
from jsm.models.series.base import SeriesModel
from jsm.models.series.sampler import SeriesSampler

_MIN_START = 1e-3  # of a first precision, relative to what Cauchy errors would give


@final
class DynamicSampler(SeriesSampler):
    model: SeriesModel
    posterior: DynamicPosterior
    nan_if_invalid: Array
    first_errors: Array  # rough and standardised, at several strides, for chains to take by turns
    searches: bool = eqx.field(static=True)
    modes: search.Modes | None = None
    edges: Edges | None = None  # only for the families that have no search

    def list_updates(self) -> dict[str, Update]:
        posterior, roles = self.posterior, self.posterior.heavy_roles
        has_latents = any(isinstance(posterior.get_family(role), LatentFamily) for role in roles)
        moves_levels = posterior.components.level and INNOVATIONS in roles and not has_latents
        jump = functools.partial(jumps.jump_and_draw_states, modes=self.modes)  # type: ignore[arg-type]
        return bind_updates(
            posterior,
            ("states", updates.draw_states if self.modes is None else jump, True),
            ("levels", updates.update_levels, moves_levels),
            *(
                (f"{x}scales", functools.partial(updates.update_scales, role=x), True)
                for x in roles
            ),
        )

    def with_moves(self, moves: str) -> Self:
        """Search for modes, unless the sweep must consist of conditional updates alone."""
        if moves == "conditional" or not self.searches:
            return self
        if search.supports_search(self.posterior):
            return dataclasses.replace(self, modes=search.find_modes(self.posterior))
        if self.posterior.errors.log_concave:
            return self
        edges = find_edges(self.posterior)
        is_needed = get_namespace(self) is not np or edges.ranks.any()
        return dataclasses.replace(self, edges=edges if is_needed else None)

    def bind_data(self, data: Data) -> Self:
        fields = centre_series(data, self.posterior.components, self.posterior.origin)
        # Rows that the new mask leaves out at the end are missing, and not padding.
        fields["span"] = get_namespace(data).maximum(fields["span"], self.posterior.span)
        return self.replace_posterior(**fields)

    def allow_new_data(self) -> Self:
        return dataclasses.replace(self, modes=None)

    def get_transient_arrays(self) -> list[Any]:
        own = self.posterior
        return [
            own.observed,
            own.y,
            own.loadings,
            own.signal_offsets,
            self.first_errors,
            self.edges,
        ]

    @property
    def min_start_count(self) -> int:
        return 1 if self.edges is None else len(self.first_errors)

    def init(self, key: Array, chain: Array) -> State:
        posterior, position = self.posterior, self.draw_initial_position(key)
        if self.edges is not None:
            # The first chain of each turn takes no row for an outlier, so it must follow any shift.
            edges = jax.tree.map(jnp.asarray, self.edges)
            shifted = compute_initial_position(posterior, edges, jnp.zeros(len(posterior.y), bool))
            is_due = (chain % len(self.first_errors) == 0) & (edges.ranks[0] > 0)
            position += jnp.where(is_due, shifted, 0)
        state = self._build_state(position, jnp.zeros_like(posterior.first_mean), chain)
        return state if self.modes is None else self.modes.initialize_chain(state, chain)

    def convert_draw_to_state(self, key: Array, draw: State) -> State:
        """The sweep begins by drawing the states afresh, so only their last row is restored."""
        last = self.posterior.origin.convert_to_internal(self.posterior.components.join(draw))
        state = self._build_state(self.convert_to_position(key, draw), last, 0)
        for role in self.posterior.heavy_roles:
            if (name := f"{role}precisions") in draw and f"{role}latents" not in state:
                state[name] = jnp.where(jnp.isnan(draw[name]), state[name], draw[name])
        return state

    def _build_state(self, position: Array, last: Array, chain: Any) -> State:
        posterior = self.posterior
        innovations = jnp.zeros((len(posterior.y), len(posterior.components.moving)), last.dtype)
        errors = jnp.asarray(self.first_errors)[chain % len(self.first_errors)]
        state = {"parameters": position, "innovations": innovations}
        state |= {"states": jnp.zeros_like(posterior.loadings), "last": last}
        for role in posterior.heavy_roles:
            family, x = (
                posterior.build_distribution(role, position).family,
                innovations if role else errors,
            )
            precisions = jnp.maximum((1 + x * x / 9) ** -2, _MIN_START / (1 + x * x))
            if isinstance(family, LatentFamily):
                latents = state[f"{role}latents"] = family.initialize_latents(
                    jnp.hypot(x, 1).ravel()
                )
                precisions = jnp.exp(-family.compute_log_variances(latents)).reshape(x.shape)
            state[f"{role}precisions"] = precisions
        return state

    def redraw_latents(self, key: Array, state: State) -> State:
        if ERRORS not in self.posterior.heavy_roles or "latents" in state:
            return {}
        errors = self.posterior.build_distribution(ERRORS, state["parameters"])
        x = errors.standardise(self.posterior.compute_disturbances(ERRORS, state))
        # A chain's first state has no path, and its precisions choose the mode that it starts in.
        drawn = errors.family.draw_precisions(key, x)
        return {"precisions": jnp.where(state["states"].any(), drawn, state["precisions"])}

    def get_latents(self, state: State) -> State:
        """Without the signal, which depends on the data."""
        paths = {name: path for name, path in self._get_paths(state).items() if name != "signal"}
        names = (f"{role}precisions" for role in self.posterior.heavy_roles)
        return paths | {name: state[name] for name in names}

    @property
    def always_stored(self) -> tuple[str, ...]:
        return "parameters", "last"

    @property
    def keepable_entries(self) -> Mapping[str, str]:
        precisions = (f"{role}precisions" for role in self.posterior.heavy_roles)
        return dict.fromkeys(self.path_variable_names, "states") | {x: x for x in precisions}

    def convert_state_to_draw(self, key: Array, state: State, keep: tuple[str, ...]) -> State:
        posterior = self.posterior
        draw, last = posterior.components.split(posterior.origin.convert_to_external(state["last"]))
        scalars = posterior.scalars.convert_to_draw(state["parameters"])
        draw |= (
            {n: x for n, x in scalars.items() if n.endswith("sigma")}
            | scalars
            | {"last_state": last}
        )
        paths = self._get_paths(state) if "states" in state else {}
        for role in posterior.heavy_roles:
            if (name := f"{role}precisions") in keep:
                mask = posterior.build_distribution(role, state["parameters"]).mask
                paths[name] = jnp.where(mask, state[name], np.nan)
        draw |= {name: paths[name] for name in keep}
        return {name: each + self.nan_if_invalid for name, each in draw.items()}

    def _get_paths(self, state: State) -> State:
        posterior, indices = self.posterior, self.posterior.components.moving
        states = posterior.origin.convert_to_external(state["states"])
        paths = {name: states[:, j] for name, j in indices.items() if not name.startswith("beta")}
        if posterior.components.varying:
            paths["varying"] = states[:, np.array(list(indices.values())[len(paths) :])]
        return paths | {"signal": posterior.compute_signal(state) + posterior.signal_offsets}

    @property
    def path_variable_names(self) -> tuple[str, ...]:
        names = ("varying" if n.startswith("beta") else n for n in self.posterior.components.moving)
        return (*dict.fromkeys(names), "signal")

    def compute_row_values(self, state: State) -> State:
        posterior, rows = self.posterior, self._get_paths(state)
        for role, name in ((ERRORS, "residual"), (INNOVATIONS, "innovation")):
            noise = posterior.build_distribution(role, state["parameters"])
            values = posterior.compute_disturbances(role, state)
            rows[name] = jnp.where(noise.mask, values, np.nan)
            if role in posterior.heavy_roles:
                weights = state[f"{role}precisions"]
                if f"{role}latents" not in state:
                    x = noise.standardise(values)
                    weights = noise.family.outlier_weight(x.ravel()).reshape(x.shape)
                rows[f"{role}weight"] = jnp.where(noise.mask, weights, np.nan)
        return rows

    @property
    def workspace_size(self) -> int:
        # A jump also holds a number for each mode, and several for each quadrature node.
        return self.posterior.estimate_workspace_size(
            0 if self.modes is None else 2 * search.MODE_COUNT
        )
