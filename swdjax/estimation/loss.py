"""The distance as a training signal.

The gradient of the distance to a small batch of draws shrinks a fitted spread, because the witness has seen
the batch. So the witness comes from the batches before, and the state carries it from call to call.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from swdjax.arrays import Columns, check_key
from swdjax.core import check_solver, paired
from swdjax.envelope import with_derivative_of
from swdjax.estimation.adversary import Adversary
from swdjax.estimation.afresh import Afresh
from swdjax.estimation.gridded import SHAPES, Gridded
from swdjax.estimation.tracker import Cloud, Clouds, Tracker
from swdjax.measure import Measure, Sample, aligned, checked_together
from swdjax.problem import Problem, pool
from swdjax.solvers import Cdf, Critic, Flow, Solver, WganGp
from swdjax.solvers.base import Scalar
from swdjax.solvers.choice import Task, choice


class State(struct.PyTreeNode):
    """What `loss` carries from one call to the next. Make one with `init_state`.

    Examples:
        >>> key, x, y = jax.random.key(0), jnp.zeros(8), jnp.ones(8)
        >>> value, state = loss(key, init_state(key, x, y, 0.5), x, y, 0.5)
        >>> round(float(value), 3), isinstance(state, State)
        (1.0, True)
    """

    origin: Float[Array, "2 d"]
    memory: Any
    tracker: Tracker = struct.field(pytree_node=False)
    batches: tuple[bool, ...] = struct.field(pytree_node=False)
    columns: Columns = struct.field(pytree_node=False)

    def __repr__(self) -> str:
        return f"State({self.tracker})"


def init_state(key: PRNGKeyArray, x: Sample, y: Sample, sigma: Any, *, solver: Solver | None = None) -> State:
    """The first state for `loss`, from a first batch. Later batches may have other numbers of rows.

    Args:
        key: for the network's start.
        x, y, sigma: as for `loss`.
        solver: one of `swdjax.solvers`. Default: a grid up to three dimensions, and `Critic` above.

    Examples:
        >>> init_state(jax.random.key(0), jnp.zeros(8), jnp.ones(8), 0.5)
        State(Gridded(shape=(192,), batches=(True, True), steady=False))
    """
    check_key(key)
    measures, valid = checked_together({"x": x, "y": y})
    problem, columns = pool(measures, valid, sigma, "x and y")
    batches = not isinstance(x, Measure), not isinstance(y, Measure)
    tracker = choose_tracker(solver, problem.points.shape[1], batches)
    memory = _start(key, tracker, problem, tuple(len(measure.points) for measure in measures))
    return State(jnp.asarray(problem.origin), memory, tracker, batches, columns)


def loss(key: PRNGKeyArray, state: State, x: Sample, y: Sample, sigma: Any) -> tuple[Scalar, State]:
    """A cheap stand-in for `distance(x, y, sigma)` whose gradient is fit for training, and the next state.

    The value is noisy and can be negative: take a distance to report from `solve`.

    Args:
        key: a new one for each call.
        state: from `init_state` or the call before.
        x: the model's output. An array counts as a batch of draws, and a `Measure` as exact.
        y: the data, or a batch of them, likewise.
        sigma: the standard deviation of the smoothing. It may change from call to call.

    Examples:
        >>> key, x, y = jax.random.key(0), jnp.zeros(8), jnp.ones(8)
        >>> state = init_state(key, x, y, 0.5)
        >>> gradient, state = jax.grad(lambda t: loss(key, state, x + t, y, 0.5), has_aux=True)(0.0)
        >>> round(float(gradient), 3)
        -1.0
    """
    check_key(key)
    if not isinstance(state, State):
        raise TypeError(f"state must come from init_state or loss; got {type(state).__name__}")
    measures, valid = checked_together({"x": x, "y": y})
    for name, sample, batch in zip("xy", (x, y), state.batches, strict=True):
        if isinstance(sample, Measure) == batch:
            raise TypeError(f"{name} must be a Measure in every call or in none, including init_state")
    measures = [
        aligned(measure, name, state.columns, state.origin.shape[1], "the state")
        for name, measure in zip("xy", measures, strict=True)
    ]
    problem, _ = pool(measures, valid, sigma, "x and y")
    return _loss(key, state, problem, tuple(len(measure.points) for measure in measures))


def choose_tracker(solver: Solver | None, d: int, batches: tuple[bool, bool]) -> Tracker:
    check_solver(solver)
    if solver is None:
        return Gridded(SHAPES[d], batches) if d in SHAPES else Adversary(Critic(64 if d <= 32 else 128))
    if isinstance(solver, Critic | WganGp):
        return Adversary(solver)
    if isinstance(solver, Cdf | Flow):
        first = choice(solver, 1, d, None, True, Task.REPLICATES).shapes[0]  # also checks the dimension
        named = solver.knots if isinstance(solver, Cdf) else solver.shape
        return Gridded(first if named else SHAPES.get(d, first), batches)
    return Afresh(solver, batches)


def tracked(
    key: PRNGKeyArray, tracker: Tracker, memory: Any, clouds: Clouds, valid: Bool[Array, ""]
) -> tuple[Scalar, Any]:
    """The loss, and the memory after it. Invalid samples give NaN and leave the memory as it was."""
    clouds = _harmless(clouds, valid)
    (value, frame, witnesses), after = tracker.step(key, *jax.lax.stop_gradient((memory, clouds)))
    # Each side is paired alone, so that the one without a derivative costs nothing.
    surrogate = sum(paired(clouds.problem([k]), frame, witnesses[k]).sum() for k in (0, 1))
    valid = valid & jnp.isfinite(value)
    value = with_derivative_of(value, jnp.asarray(surrogate)) * jnp.where(valid, 1, jnp.nan)
    return value, optax.tree.where(valid, after, memory)


def _harmless(clouds: Clouds, valid: Bool[Array, ""]) -> Clouds:
    """Finite numbers in place of padding and of invalid samples."""

    def cleaned(cloud: Cloud) -> Cloud:
        points, weights, scales = cloud
        points = jnp.where(jnp.isfinite(points), points, 0)
        return Cloud(points, jnp.where(valid, weights, 1 / len(weights)), jnp.where(valid, scales, 0))

    return Clouds(cleaned(clouds.x), cleaned(clouds.y), jnp.where(valid, clouds.sigma, 1))


def _clouds(problem: Problem, sizes: tuple[int, ...], origin: Array) -> Clouds:
    points = problem.points + (problem.origin - origin).sum(0, keepdims=True)
    rows = Cloud(points, problem.weights.at[sizes[0] :].multiply(-1), problem.scales)
    x, y = (Cloud(*(a[span] for a in rows)) for span in (slice(sizes[0]), slice(sizes[0], sum(sizes))))
    return optax.tree.cast(Clouds(x, y, problem.sigma), origin.dtype)


@partial(jax.jit, static_argnames=("tracker", "sizes"))
def _start(key: PRNGKeyArray, tracker: Tracker, problem: Problem, sizes: tuple[int, ...]) -> Any:
    problem = jax.lax.stop_gradient(problem)
    return tracker.start(key, _harmless(_clouds(problem, sizes, problem.origin), problem.valid))


@partial(jax.jit, static_argnames="sizes")
def _loss(key: PRNGKeyArray, state: State, problem: Problem, sizes: tuple[int, ...]) -> tuple[Scalar, State]:
    value, memory = tracked(
        key, state.tracker, state.memory, _clouds(problem, sizes, state.origin), problem.valid
    )
    return value, state.replace(memory=memory)
