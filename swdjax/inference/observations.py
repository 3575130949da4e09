"""Rows as independent observations: the checks that all inference shares, and random subsets."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from swdjax.arrays import HostArray, check_count, check_key, is_traced, known, real_array, require
from swdjax.envelope import without_derivative
from swdjax.loops import only_if
from swdjax.measure import Measure, Sample, checked_together
from swdjax.problem import Problem, pool
from swdjax.solvers.base import PerAtom, Rows

Mask = Bool[Array, "n"]

MOST_RESAMPLES = 10**7


def check_resampling(key: PRNGKeyArray, n_resamples: int) -> None:
    check_key(key)
    check_count(n_resamples, "n_resamples", MOST_RESAMPLES)


def convert_to_threefry(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key whose draws do not depend on batching. Under `vmap`, an rbg key uses only the batch's first."""
    if jax.random.key_impl(key) == "threefry2x32":
        return key
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")


def checked_level(level: Any) -> tuple[HostArray, HostArray]:
    """A confidence level as floats, and where it is valid."""
    level = real_array(level, "confidence_level")
    level = level.astype(jnp.result_type(float, level) if is_traced(level) else float)
    valid = (level > 0) & (level < 1)
    require(valid.all(), "confidence_level must lie between 0 and 1, as 0.95 does")
    return level, valid


def checked_one_level(level: Any) -> tuple[HostArray, HostArray]:
    level, valid = checked_level(level)
    if level.ndim:
        raise ValueError(f"confidence_level must be one number, but has shape {level.shape}")
    return level, valid


def observations(x: Measure, name: str) -> tuple[Measure, HostArray]:
    """A checked measure less the rows known to be padding, and whether the others weigh the same."""
    weights = known(x.weights)
    equal = require(
        ((weights == 0) | (weights >= weights.max() * (1 - 1e-5))).all(),
        f"the weights of {name} are unequal, and counts and importance weights need different resampling: "
        "repeat the rows if they are counts, or pass your own resamples to batched_distance",
    )
    if is_traced(weights) or weights.all():
        return x, equal
    live = weights > 0
    return replace(x, points=x.points[live], weights=x.weights[live], scales=x.scales[live]), equal


def pose_observations(samples: dict[str, Sample], sigma: Any) -> Problem:
    """`pose`, with the live rows first. A draw by row number then does not depend on the padding."""
    measures, valid = checked_together(samples)
    for k, name in enumerate(samples):
        measures[k], equal = observations(measures[k], name)
        valid = valid & equal
    problem = without_derivative(pool(measures, valid, sigma, " and ".join(samples))[0])
    return reordered(problem, jnp.argsort(problem.weights == 0)) if is_traced(problem.weights) else problem


def reordered(problem: Problem, order: Array) -> Problem:
    points, weights, scales = (jnp.asarray(rows)[order] for rows in problem[:3])
    return problem._replace(points=points, weights=weights, scales=scales)


def counts(keys: PRNGKeyArray, weights: PerAtom) -> Rows:
    """For each key, how often each row is drawn in a resample. The live rows must come first."""
    live, n = weights > 0, len(weights)

    def places() -> Array:
        draws = jax.lax.rem(jax.vmap(partial(_bits, count=n))(keys), live.sum(dtype=jnp.uint32))
        return jnp.where(live[None], draws + n * jnp.arange(len(keys), dtype=jnp.uint32)[:, None], draws.size)

    # The branch keeps the draws out of the scatter's own loop, where they would not be vectorised.
    totals = jnp.zeros(len(keys) * n, weights.dtype).at[only_if(live.any(), places)].add(1, mode="drop")
    return totals.reshape(len(keys), n)


def subset(key: PRNGKeyArray, among: Mask, size: Array) -> Mask:
    """`size` of the rows in `among`, at random: those whose draws lie below a threshold.

    The draws are uniform, so interpolation finds it in a few passes, which is much faster than a sort.
    """
    top = np.uint32(2**32 - 1)
    draws = jnp.where(among, _bits(key, len(among)), top)

    def unfinished(state: tuple[Array, Array]) -> Array:
        (low, high), (below, _) = state
        return (below < size) & (high - low > 1)

    def refine(state: tuple[Array, Array]) -> tuple[Array, Array]:
        (low, high), (below, above) = state
        share = (size - below + 0.5) / (above - below + 1)
        guess = low + jnp.clip((share * (high - low)).astype(jnp.uint32), 1, high - low - 1)
        count = (draws < guess).sum()
        moved = jnp.stack([count <= size, count > size])
        return jnp.where(moved, guess, state[0]), jnp.where(moved, count, state[1])

    start = jnp.array([0, top], jnp.uint32), jnp.array([0, among.sum()])
    return draws < jax.lax.while_loop(unfinished, refine, start)[0][0]


def _bits(key: PRNGKeyArray, count: int) -> Array:
    """Random words, of which the first do not depend on `count`, by a generator faster than the default."""
    seed = jax.random.bits(key, (4,), jnp.uint32)
    return jax.random.bits(jax.random.wrap_key_data(seed, impl="threefry4x32"), (count,), jnp.uint32)


def contrast(first: Mask, second: Mask, like: Array) -> PerAtom:
    """The weights of one set of rows less those of another, or 0 if either is empty."""
    first_size, second_size = first.sum(dtype=like.dtype), second.sum(dtype=like.dtype)
    return jnp.where(first_size * second_size > 0, first / first_size - second / second_size, 0)
