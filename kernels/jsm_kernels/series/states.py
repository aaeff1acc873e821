"""The states of a linear Gaussian model whose innovations may be singular.

As in `paths`, information is filtered backwards and the states are then simulated forwards. The
innovations are integrated out one at a time, so a step solves no system.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import as_floats
from jsm_kernels.linalg import cholesky, solve_triangular
from jsm_kernels.series.paths import Autoregression, filter_backwards
from jsm_kernels.series.recurrence import (
    earlier,
    in_parallel,
    later,
    product,
    solve_affine_recurrence,
)
from jsm_kernels.special.sums import total, total_log1p


class Steps(NamedTuple):
    """At each time, x = transition @ x + innovations, and y ~ N(loadings @ x, 1 / precisions).

    The innovations, N(drifts, variances), are added to the `noisy` entries of x.
    """

    y: Array
    precisions: Array
    loadings: Array  # (time, state)
    drifts: Array  # (time, innovation)
    variances: Array


class Information(NamedTuple):
    """The function exp(shift @ x - x @ precision @ x / 2)."""

    precision: Array
    shift: Array


class Rules(NamedTuple):
    """In the posterior each innovation is N(offset - gain @ x, variance), given x so far."""

    offsets: Array  # (time, innovation)
    gains: Array  # (time, innovation, state)
    variances: Array


class Smoother(NamedTuple):
    """The posterior, as that of the first state and then the rules for each later one."""

    root: Array  # of the first state's precision
    white_mean: Array
    rules: Rules
    log_likelihood: Array  # less a constant, and half the sum of the log precisions


class System(NamedTuple):
    """What does not change with time. `noisy` and `parallel` are static."""

    transition: Array
    noisy: tuple[int, ...]
    parallel: bool | None = None

    @property
    def _composes(self) -> bool:
        """Whether to cut the steps to bare recurrences. For one state that pays on a CPU too."""
        return in_parallel(self.parallel) or len(self.transition) == 1

    def smooth(self, steps: Steps, mean: Array, root: Array) -> Smoother:
        """The first state is N(mean, (root' root)^-1), and its own innovations are ignored.

        The log likelihood is a sum of squares of both signs. Where y is so many deviations from
        zero that rounding would swamp it, it is -inf, lest a Metropolis step accept the noise.
        """
        first, rest = (jax.tree.map(lambda x, at=at: x[at], steps) for at in (0, slice(1, None)))
        zero = Information(jnp.zeros_like(root), jnp.zeros_like(mean))
        if self._composes and len(rest.y):
            known = _composed_information(self, rest)
            _, (rules, terms) = jax.vmap(self._step_back)(jax.tree.map(later, known), rest)
            known = Information(known.precision[0], known.shift[0])
        else:
            known, (rules, terms) = lax.scan(self._step_back, zero, rest, reverse=True)
        known = _observe(known, first.loadings, first.y, first.precisions)
        white_prior = product(root, mean)
        factor = cholesky(known.precision + product(root.T, root))
        white = solve_triangular(factor, known.shift + product(root.T, white_prior), lower=True)
        squares = terms[:, 0], first.precisions * first.y**2
        likelihood = jnp.sum(white**2 - white_prior**2) + total(squares[0]) - squares[1]
        likelihood -= total_log1p(terms[:, 1:].ravel()) + 2 * jnp.sum(jnp.log(jnp.diag(factor)))
        swamped = total(squares[0] ** 2) + squares[1] ** 2 > jnp.finfo(root.dtype).eps ** -2
        return Smoother(factor, white, rules, jnp.where(swamped, -jnp.inf, likelihood / 2))

    def _step_back(self, known: Information, step: Steps) -> tuple[Information, tuple]:
        """From what later times say of a state, to what they and it say of the state before.

        The observation is widened by each innovation before it is added, and not after, which
        would cancel when it is precise.
        """
        (y, weight, loadings, drifts, variances), gains = step, []
        rules: list[tuple[Array, Array, Array]] = []
        squares = jnp.zeros_like(y)
        for k, j in reversed(list(enumerate(self.noisy))):
            row, pull, drift, prior = known.precision[j], known.shift[j], drifts[k], variances[k]
            kept = 1 / (1 + prior * row[j])
            mean, variance = (drift + prior * pull) * kept, prior * kept
            squares += mean * pull + drift * kept * (pull - row[j] * drift)
            lost = jnp.sqrt(variance) * row  # squared after this, or it could overflow
            known = Information(known.precision - lost[:, None] * lost, known.shift - mean * row)
            loading = loadings[j]
            y, loadings = y - loading * mean, loadings - loading * variance * row
            gains += [prior * row[j], weight * loading**2 * variance]
            narrowing = 1 / (1 + gains[-1])
            weight *= narrowing
            reply = variance * loading * weight
            rules.insert(
                0, (mean + reply * y, variance * row + reply * loadings, variance * narrowing)
            )
        precision, shift = _observe(known, loadings, y, weight)
        back = self.transition.T
        known = Information(product(back, product(back, precision).T), product(back, shift))
        stacked = map(jnp.stack, zip(*rules, strict=True))
        return known, (Rules(*stacked), jnp.stack([squares - weight * y * y, *gains]))

    def draw(self, smoother: Smoother, first_noise: Array, noise: Array) -> tuple[Array, Array]:
        """The first state and the innovations after it, from standard normals of those shapes."""
        root, white_mean, (offsets, gains, variances), _ = smoother
        first = solve_triangular(root, white_mean + first_noise, lower=True, trans=1)
        plan = offsets + jnp.sqrt(variances) * noise, gains
        if not self._composes:
            return first, lax.scan(self._step_forward, first, plan)[1]
        each_step = jax.vmap(self._step_forward, (None, 0))
        slopes = jax.jacfwd(lambda x: each_step(x, plan)[0])(first)
        states = _from_first(first, slopes, each_step(0 * first, plan)[0], self.parallel)
        return first, jax.vmap(self._step_forward)(states[:-1], plan)[1]

    def _step_forward(self, state: Array, plan: tuple[Array, Array]) -> tuple[Array, Array]:
        state, innovations = product(self.transition, state), []
        for k, j in enumerate(self.noisy):
            innovations.append(plan[0][k] - product(plan[1][k], state))
            state = jnp.where(np.arange(len(state)) == j, state + innovations[-1], state)
        return state, jnp.stack(innovations)

    def spread(self, innovations: Array) -> Array:
        """Innovations (..., innovation) as changes to the whole state."""
        places = np.eye(len(self.transition), dtype=innovations.dtype)[list(self.noisy)]
        return jnp.matmul(innovations, places, precision="highest")

    def evolve(self, first: Array, innovations: Array) -> Array:
        """All the states."""
        slopes = jnp.broadcast_to(self.transition, (len(innovations), *self.transition.shape))
        if self._composes:
            return _from_first(first, slopes, self.spread(innovations), self.parallel)

        def step(state: Array, change: Array) -> tuple[Array, Array]:
            return (product(self.transition, state) + change,) * 2

        return jnp.concatenate([first[None], lax.scan(step, first, self.spread(innovations))[1]])


def _from_first(first: Array, slopes: Array, offsets: Array, parallel: bool | None) -> Array:
    slopes = jnp.pad(slopes, ((1, 0), (0, 0), (0, 0)))
    return solve_affine_recurrence(
        slopes, jnp.concatenate([first[None], offsets]), parallel=parallel
    )


def _observe(known: Information, loadings: Array, y: Array, precision: Array) -> Information:
    outer = loadings[:, None] * loadings
    return Information(known.precision + precision * outer, known.shift + precision * y * loadings)


class _Span(NamedTuple):
    """Given the state before a span of times: its likelihood, and the distribution of the span's
    last."""

    known: Information
    slope: Array
    offset: Array
    covariance: Array


def _composed_information(system: System, steps: Steps) -> Information:
    """What each step and the later ones say of the state before it (Särkkä and García-Fernández
    2021)."""

    def span(step: Steps) -> _Span:
        transition, loadings = system.transition, step.loadings
        drift, variances = system.spread(step.drifts), system.spread(step.variances)
        reach, seen = variances * loadings, product(loadings, transition)
        weight = step.precisions / (1 + step.precisions * product(loadings, reach))
        gap, zero = step.y - product(loadings, drift), Information(0 * transition, 0 * drift)
        return _Span(
            _observe(zero, seen, gap, weight),
            transition - (weight * reach)[:, None] * seen,
            drift + weight * gap * reach,
            jnp.diag(variances) - weight * reach[:, None] * reach,
        )

    def join(after: _Span, before: _Span) -> _Span:
        (precision, shift), size = after.known, len(before.offset)
        coupling = jnp.eye(size, dtype=shift.dtype) + product(before.covariance, precision)
        pulled = before.offset + product(before.covariance, shift)
        solved = jnp.linalg.solve(
            coupling, jnp.column_stack([before.slope, before.covariance, pulled])
        )
        back, ahead = solved[:, :size].T, product(after.slope, solved)
        known = Information(
            before.known.precision + product(back, product(precision, before.slope)),
            before.known.shift + product(back, shift - product(precision, before.offset)),
        )
        covariance = after.covariance + product(ahead[:, size:-1], after.slope.T)
        return _Span(known, ahead[:, :size], after.offset + ahead[:, -1], covariance)

    spans = jax.vmap(span)(steps)
    if len(system.transition) > 1:
        return lax.associative_scan(jax.vmap(join), spans, reverse=True).known
    (precisions, shifts), *prior = jax.tree.map(jnp.ravel, spans)
    ahead = Autoregression(*map(earlier, prior))
    precisions, shifts = filter_backwards(ahead, precisions, shifts, system.parallel)
    return Information(precisions[:, None, None], shifts[:, None])


def draw_states(
    key: Array,
    y: ArrayLike,
    precisions: ArrayLike,
    loadings: ArrayLike,
    transition: ArrayLike,
    variances: ArrayLike,
    first_mean: ArrayLike = 0.0,
    first_precision: ArrayLike = 0.0,
    *,
    noisy: Sequence[int] | None = None,
    parallel: bool | None = None,
) -> Array:
    """Draw states (T, d) given y[t] ~ N(loadings[t] @ x[t], 1 / precisions[t]).

    x[t] is `transition @ x[t - 1]`, plus independent normals with `variances[t]` in the entries
    `noisy`, by default all (Frühwirth-Schnatter 1994). The first state has independent normal
    entries, by default flat. Arguments broadcast; the rest is as in `draw_path`.
    """
    y, weights, loadings, transition, variances, mean, precision = as_floats(
        y, precisions, loadings, transition, variances, first_mean, first_precision
    )
    if (
        y.ndim != 1
        or y.size == 0
        or transition.shape != transition.shape[:1] * 2
        or not transition.ndim
    ):
        raise ValueError(
            f"y must be (T,) and transition (d, d), but they are {y.shape} and {transition.shape}"
        )
    size = len(transition)
    system = System(transition, tuple(range(size) if noisy is None else noisy), parallel)
    weights = jnp.broadcast_to(jnp.where(weights >= 0, weights, jnp.nan), y.shape)
    variances = jnp.broadcast_to(variances, (len(y), len(system.noisy)))
    loadings = jnp.broadcast_to(loadings, (len(y), size))
    steps = Steps(jnp.where(weights == 0, 0, y), weights, loadings, 0 * variances, variances)
    root = jnp.diag(jnp.broadcast_to(jnp.sqrt(precision), (size,)))
    smoother = system.smooth(steps, jnp.broadcast_to(mean, (size,)), root)
    noise = streams.normal(key, (size + variances[1:].size,), y.dtype)
    later_noise = noise[size:].reshape(variances[1:].shape)
    return system.evolve(*system.draw(smoother, noise[:size], later_noise))
