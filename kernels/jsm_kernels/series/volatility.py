"""The log variances of normal returns, proposed through a mixture and corrected block by block.

The returns are r[t] = exp(x[t] / 2) eps[t]. Then e = log(r^2) - x is the log of a chi-square, which
a normal mixture approximates. Given its indicators the path is Gaussian (Kim, Shephard and Chib
1998; with leverage, Omori, Chib, Shephard and Nakajima 2007).
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.fusion import materialize_result
from jsm_kernels.series.mixtures import Mixture
from jsm_kernels.series.paths import Autoregression, condition
from jsm_kernels.series.recurrence import earlier, later
from jsm_kernels.special.elementary import decay, log

BLOCK = 256
_BLOCKS_JOINED = 8
_TRUSTED = (-7.0, 2.3)  # the values of e between which the mixtures are accurate
_TETHER = 0.35  # the deviation of a point of expansion about its log variance
_REFLECTION = -0.9
_REFLECTED_SHARE = 0.8


class Dynamics(NamedTuple):
    """x[t + 1] = phi x[t] + drifts[t + 1] + sigma eta[t], from a stationary start.

    `rho[t]` is the correlation of eta[t] with eps[t]: zero at a missing return, and None without
    leverage.
    """

    phi: Array
    sigma: Array
    drifts: Array
    rho: Array | None

    def prior(self, shocks: Any = 0, slopes: Any = 0) -> Autoregression:
        """The distribution of the path, if eps[t] were shocks[t] + slopes[t] x[t]."""
        first = jnp.arange(len(self.drifts)) == 0
        phi, drifts, share = self.phi, self.drifts, jnp.ones_like(self.phi)
        if self.rho is not None:
            phi = phi + earlier(self.sigma * self.rho * slopes)
            drifts = drifts + earlier(self.sigma * self.rho * shocks)
            share = 1 - earlier(self.rho) ** 2
        share = jnp.where(first, 1 / ((1 - self.phi) * (1 + self.phi)), share)
        return Autoregression(jnp.where(first, 0, phi), drifts, self.sigma**2 * share)

    def innovations(self, path: Array) -> Array:
        """eta. The last entry means nothing."""
        return (later(path) - self.phi * path - later(self.drifts)) * (1 / self.sigma)

    def log_leverage(self, innovations: Array, shocks: Array) -> Any:
        """The log density of eta given eps, up to a term in rho."""
        if self.rho is None:
            return 0
        return -((innovations - self.rho * shocks) ** 2) * (0.5 / (1 - self.rho**2))


class _Returns(NamedTuple):
    log_squares: Array
    signs: Array
    observed: Array
    expanded: Array  # the times that take a quadratic expansion in place of the mixture
    centres: Array  # e at the point of that expansion


def update_path(
    key: Array,
    path: Array,
    returns: Array,
    observed: Array,
    dynamics: Dynamics,
    anchor: Array,
    mixture: Mixture,
    correct: bool = True,
    block: int = BLOCK,
) -> Array:
    """A Metropolis-Hastings update of the whole path. The last return must not be `observed`.

    `anchor` is a rough path that does not depend on `path`. Where it shows a return to be a crash
    or near zero, the mixture is poor, and the true log likelihood is expanded instead: for a crash,
    about an auxiliary point drawn near the path. Every `block`-th time is held, from a random
    start, so each block is accepted alone and the rate does not fall with the series' length.
    """
    size, dtype = len(path), path.dtype
    keys = streams.split(key, 2)
    normals = streams.normal(keys[0], (2, size), dtype)
    uniforms = streams.uniform(keys[1], (size + size // block + 5,), dtype, coarse=True)
    choices, (shift, joined, reflected), tests = jnp.split(uniforms, [size, size + 3])

    tiny = jnp.finfo(dtype).tiny
    log_squares = materialize_result(
        lambda: 2 * log(jnp.maximum(jnp.where(observed, abs(returns), 1), tiny))
    )
    crash = observed & (log_squares - anchor > _TRUSTED[1])
    expanded = crash | ~observed | (log_squares - anchor < _TRUSTED[0])
    points = jnp.where(crash, path + _TETHER * normals[0], anchor)
    centres = jnp.where(observed, log_squares - points, 0)
    data = _Returns(
        log_squares, jnp.where(returns < 0, -1, 1).astype(dtype), observed, expanded, centres
    )

    eta = materialize_result(dynamics.innovations, path)
    indicators = materialize_result(
        lambda: _choose(_logits(mixture, data, dynamics, path, eta), choices)
    )
    prior, precisions, shifts = _gaussian(mixture, data, dynamics, indicators)
    tether = jnp.where(crash, _TETHER**-2, 0).astype(dtype)
    precisions, shifts = precisions + tether, shifts + tether * points
    blocks = _Blocks(size, block, (shift * block).astype(jnp.int32), joined < 0.5)
    if correct:
        prior, precisions, shifts = _hold(blocks.starts, path, prior, precisions, shifts)
    posterior = condition(prior, precisions, shifts).posterior
    # Landing across the mean (Adler 1981) undoes much of the indicators' pull towards the old path.
    kept = jnp.where(reflected < _REFLECTED_SHARE, _REFLECTION, 0).astype(dtype)
    proposal = posterior.path(kept * posterior.noise(path) + jnp.sqrt(1 - kept**2) * normals[1])
    if not correct:
        return proposal
    both = materialize_result(jnp.stack, [path, proposal])
    errors = jax.vmap(functools.partial(_compute_log_error, mixture, data, dynamics))
    before, after = materialize_result(
        errors, both, materialize_result(jax.vmap(dynamics.innovations), both)
    )
    return jnp.where(blocks.accept(after - before, tests), proposal, path)


def _shock(signs: Array, root: Any, distance: Array) -> Array:
    """eps, as a straight line in the distance of e from a centre, at which |eps| is `root`."""
    return signs * root * (1 + distance / 2)


def _root(mean: float, variance: float) -> float:
    return math.exp(mean / 2 + variance / 8)


def _logits(
    mixture: Mixture, data: _Returns, dynamics: Dynamics, path: Array, eta: Array
) -> list[Array]:
    """The log of each component's weight times its density."""
    e = data.log_squares - path
    return [
        math.log(weight / math.sqrt(variance))
        - (e - mean) ** 2 * (0.5 / variance)
        + dynamics.log_leverage(eta, _shock(data.signs, _root(mean, variance), e - mean))
        for weight, mean, variance in zip(*mixture, strict=True)
    ]


def _masses(logits: list[Array]) -> tuple[Array, list[Array]]:
    """The greatest logit, and the running sums of the masses relative to it."""
    top = functools.reduce(jnp.maximum, logits)
    return top, list(itertools.accumulate(decay(top - logit) for logit in logits))


def _choose(logits: list[Array], uniforms: Array) -> Array:
    *sums, whole = _masses(logits)[1]
    return functools.reduce(jnp.add, [(x < uniforms * whole).astype(x.dtype) for x in sums])


def _gaussian(
    mixture: Mixture, data: _Returns, dynamics: Dynamics, indicators: Array
) -> tuple[Autoregression, Array, Array]:
    """The path's prior given the indicators, and the precision and shift of each likelihood."""

    def chosen(values: Any) -> Array:
        result = jnp.zeros_like(indicators)
        for j, value in enumerate(values):
            result = jnp.where(indicators == j, value, result)
        return result

    roots = jnp.where(data.observed, jnp.exp(data.centres / 2), 0)
    points = data.log_squares - jnp.where(data.expanded, data.centres, chosen(mixture.means))
    precisions = jnp.where(data.expanded, roots**2 / 2, chosen(1 / v for v in mixture.variances))
    slopes = jnp.where(data.expanded & data.observed, (roots**2 - 1) / 2, 0)
    roots = jnp.where(data.expanded, roots, chosen(map(_root, mixture.means, mixture.variances)))
    prior = dynamics.prior(_shock(data.signs, roots, points), -data.signs * roots / 2)
    return prior, precisions, slopes + precisions * points


def _compute_log_error(
    mixture: Mixture, data: _Returns, dynamics: Dynamics, path: Array, eta: Array
) -> Array:
    """At each time, the true log density less the one that the proposal assumes."""
    e = data.log_squares - path
    sizes, roots, distance = jnp.exp(e / 2), jnp.exp(data.centres / 2), e - data.centres
    true = (e - sizes**2) / 2 + dynamics.log_leverage(eta, data.signs * sizes)
    expansion = (e - roots**2 * (1 + distance + distance**2 / 2)) / 2
    expansion += dynamics.log_leverage(eta, _shock(data.signs, roots, distance))
    top, sums = _masses(_logits(mixture, data, dynamics, path, eta))
    assumed = jnp.where(data.expanded, expansion, top + log(sums[-1]))
    return jnp.where(data.observed, true - assumed, 0)


def _hold(
    held: Array, path: Array, prior: Autoregression, precisions: Array, shifts: Array
) -> tuple[Autoregression, Array, Array]:
    """Condition on the path at the `held` times, which become observations of the times before."""
    slopes, drifts, variances = prior
    weights = jnp.where(held, slopes / variances, 0)
    fixed = Autoregression(
        jnp.where(held, 0, slopes), jnp.where(held, path, drifts), jnp.where(held, 0, variances)
    )
    return fixed, precisions + later(weights * slopes), shifts + later(weights * (path - drifts))


class _Blocks(NamedTuple):
    """Runs of `length` times, the first of which begins `shift` before the series.

    If `joined`, several count as one, which lets a very smooth path move.
    """

    size: int
    length: int
    shift: Array
    joined: Array

    @property
    def _numbers(self) -> Array:
        runs = jnp.arange(self.size // self.length + 2, dtype=jnp.int32)
        return jnp.where(self.joined, runs // _BLOCKS_JOINED, runs)

    def _per_time(self, table: Array) -> Array:
        table = jnp.broadcast_to(table, (len(table), self.length))
        return lax.dynamic_slice_in_dim(table.ravel(), self.shift, self.size)

    @property
    def starts(self) -> Array:
        new = jnp.diff(self._numbers, prepend=0) > 0
        return self._per_time(new[:, None] & (jnp.arange(self.length) == 0))

    def accept(self, log_ratios: Array, uniforms: Array) -> Array:
        """For each time, whether its block passes its test."""
        count = len(self._numbers)
        padded = jnp.pad(log_ratios, (self.length, count * self.length - self.size))
        runs = lax.dynamic_slice_in_dim(padded, self.length - self.shift, count * self.length)
        sums = jax.ops.segment_sum(runs.reshape(count, -1).sum(axis=1), self._numbers, count)
        return self._per_time((jnp.log(uniforms) < sums)[self._numbers, None])
