"""Rough replicates brought to the scale of the distance, by solving a few of them accurately."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from swdjax.arrays import HostArray, is_traced, namespace
from swdjax.core import solved
from swdjax.loops import only_if
from swdjax.problem import Problem
from swdjax.replicates import Replicates, Scheme
from swdjax.runner import Runner
from swdjax.solvers.base import Scalar
from swdjax.solvers.choice import Task

LEAST_SCATTER = 0.015  # of rough values about the truth: what a few anchors may hide by chance
ROUGHNESS = 0.15  # the error of a value that nothing calibrates
MOST_SCATTER = 0.08  # beyond this, one factor does not serve


class Calibration(NamedTuple):
    factor: Scalar
    scatter: Scalar  # of the anchors about that factor, as a share of their values
    doubt: Scalar  # the accurate solver's own error, likewise
    converged: Bool[Array, ""]

    @classmethod
    def of(cls, anchors: Replicates, accurate: Replicates) -> "Calibration":
        rough = anchors.value
        total = accurate.value.sum()
        factor = jnp.where((rough.sum() > 0) & (total != 0), total / rough.sum(), 1)
        # The mean keeps a row that is 0 up to rounding from counting as a miss.
        sizes = jnp.maximum(accurate.value, 0.01 * accurate.value.mean() + jnp.finfo(total.dtype).tiny)
        misses = (accurate.value - factor * rough) / sizes
        scatter = jnp.sqrt(jnp.square(misses).sum() / max(len(rough) - 1, 1))
        # An anchor that was not rough says nothing of the rows that are.
        unlike = jnp.where(jnp.isinf(anchors.error), 0, ROUGHNESS * accurate.value)
        converged = accurate.converged.all() & (scatter <= MOST_SCATTER)
        return cls(factor, scatter, (accurate.error + unlike).sum() / sizes.sum(), converged)

    def __call__(self, rough: Replicates, rtol: float | None) -> Replicates:
        value = self.factor * rough.value
        error = (self.doubt + 2 * jnp.maximum(self.scatter, LEAST_SCATTER)) * value
        converged = self.converged if rtol is None else error <= rtol * value
        return Replicates(value, error, jnp.broadcast_to(converged, value.shape))


def calibrated(
    scheme: Scheme,
    rough: Replicates,
    first: int,
    rows: HostArray,
    anchors: int,
    rtol: float | None,
    key: PRNGKeyArray,
    runner: Runner,
    tolerated: Scalar | float = np.inf,
) -> tuple[Replicates, Replicates]:
    """All of `rough` times one factor, and the best that is known of its `rows`.

    `rough` starts at number `first`. The leading `anchors` of the rows are solved to give the factor, and the
    others only if their scatter is at least `tolerated`. If none is rough, nothing changes.
    """
    needed = namespace(rough).isinf(rough.error).any()
    if not anchors or not (is_traced(needed) or needed):
        return rough, rough.at(rows)
    rough, rows = Replicates(*map(jnp.asarray, rough)), jnp.asarray(rows)

    def calibration(known: Replicates) -> Calibration:
        return Calibration.of(rough.at(rows[:anchors]), known.at(slice(anchors)))

    def unfinished(state: tuple[Array, Replicates]) -> Array:
        count, known = state
        return (count < len(rows)) & ((count < anchors) | (calibration(known).scatter >= tolerated))

    def solve_next(state: tuple[Array, Replicates]) -> tuple[Array, Replicates]:
        count, known = state
        problem = _problem(scheme, first + rows[count])
        found = solved(problem, None, jax.random.fold_in(key, count), Task.ANCHOR, rtol=rtol)[0]
        latest = Replicates(found.value, found.error, found.converged)
        return count + 1, jax.tree.map(lambda field, new: field.at[count].set(new), known, latest)

    state = jnp.array(0), rough.at(rows)
    if is_traced(needed, tolerated):
        state = only_if(needed, partial(jax.lax.while_loop, unfinished, solve_next, state), in_turn=True)
    else:
        with runner.bar(anchors, "accurate solves") as bar:
            while unfinished(state):
                bar.total = anchors if state[0] < anchors else len(rows)
                state = jax.block_until_ready(solve_next(state))
                bar.update()
    count, known = state
    scaled = jax.tree.map(partial(jnp.where, needed), calibration(known)(rough, rtol), rough)
    return scaled, jax.tree.map(partial(jnp.where, jnp.arange(len(rows)) < count), known, scaled.at(rows))


def each_calibrated(
    scheme: Scheme, rough: Replicates, anchors: int, rtol: float | None, key: PRNGKeyArray, runner: Runner
) -> Array:
    """The values of rows that need not be alike. If the anchors disagree, every row is solved accurately."""
    count = len(rough.value)
    anchors = min(anchors, count)
    ranks = np.linspace(0, count - 1, anchors).round().astype(int)
    rows = jnp.argsort(rough.value)[np.concatenate([ranks, np.delete(np.arange(count), ranks)])]
    best = calibrated(scheme, rough, 0, rows, anchors, rtol, key, runner, MOST_SCATTER)[1].value
    return jnp.zeros_like(best).at[rows].set(best)


@jax.jit
def _problem(scheme: Scheme, number: Array) -> Problem:
    return scheme.problem(number)
