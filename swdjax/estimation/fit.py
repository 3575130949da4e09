"""Minimum-distance estimation: the parameters at which a model is nearest to the data."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, PRNGKeyArray

from swdjax.arrays import HostArray, check_count, check_key, is_traced, known, namespace
from swdjax.distances import solve
from swdjax.envelope import without_derivative
from swdjax.estimation.descent import OUTPUT, Descent, Progress
from swdjax.estimation.gridded import Gridded
from swdjax.estimation.loss import choose_tracker
from swdjax.estimation.pace import NETWORK
from swdjax.estimation.parameters import Box, Params, checked_params, flat, shaped
from swdjax.estimation.stored import FitState, resumed
from swdjax.estimation.tracker import Cloud, Clouds
from swdjax.measure import Measure, Sample, as_measure, non_negative
from swdjax.problem import pose
from swdjax.results import result
from swdjax.runner import BLOCKS, Runner
from swdjax.solvers.base import Scalar, Solver
from swdjax.traced import Traced

Model = Callable[[PRNGKeyArray, Params], Sample]

STEPS, NETWORK_STEPS, MOST_STEPS = 1000, 4000, 10**7
MINIBATCH = 2048  # rows of larger data that a step sees, unless a grid holds them all at once
LARGEST_MINIBATCH = 2**22
# Of a model that samples, for the reported distance. Without a grid, more would make it less accurate.
REPORTED_DRAWS, REPORTED_DRAWS_WITHOUT_GRID = 16384, 4096
REPORTED_ROWS = 32768  # of the data, above three dimensions, where time grows with their square


@result
class Fit:
    """A fitted model.

    Attributes:
        params: shaped like the start. The mean of the late iterates, or the last valid ones if the run was
            stopped or diverged.
        losses: the training signal at each step; NaN where the model was invalid, and for steps not yet run.
        converged: whether the run is over and the distance had stopped falling in every parameter.
        diverged: whether the run ended in invalid output, or far further from the data than it began.
        state: for `fit` to go on from.

    Examples:
        >>> import swdjax
        >>> key, model = jax.random.key(0), swdjax.models.Gaussian(isotropic=True)
        >>> data = 3 + jax.random.normal(key, (400,))
        >>> fitted = fit(key, model, model.init(key, data), data, 0.5)
        >>> fitted.params["mean"].round().tolist(), bool(fitted.converged)
        ([3.0], True)
    """

    params: Params
    losses: HostArray
    converged: Bool[Array, ""]
    diverged: Bool[Array, ""]
    state: FitState
    _clouds: Clouds

    @property
    def value(self) -> Scalar:
        """The distance from the fitted model to the data. It is solved when it is first read."""
        return self._distance()[0]

    @property
    def error(self) -> Scalar:
        """The solver's error in `value`."""
        return self._distance()[1]

    def _distance(self) -> tuple[Scalar, Scalar]:
        found = vars(self).get("_found") or _reported(self._clouds)
        if not is_traced(found):
            vars(self)["_found"] = found
        return found


def fit(
    key: PRNGKeyArray,
    model: Model,
    params: Params,
    data: Sample,
    sigma: Any,
    *,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    bounds: tuple[Params, Params] | None = None,
    minibatch: int | None = None,
    state: Any = None,
    stop_after: int | None = None,
    solver: Solver | None = None,
    progress: bool = False,
) -> Fit:
    """Minimise the distance between `model(key, params)` and `data` over `params`.

    Args:
        key: for the model's draws. Step i depends on this key and on i.
        model: a differentiable function of a key and the parameters that returns draws or a `Measure`.
        params: the start: any pytree of numbers.
        data: `(n, d)` or `(n,)`: an array, a list, a data frame or a `Measure`.
        sigma: the standard deviation of the smoothing: a number, or an Optax schedule of the step.
        optimizer: any Optax optimiser that needs no line search. Default: RMSProp, scaled to each parameter.
        steps: the length of the whole run, which fixes its schedules. Default: 1,000; 4,000 for a network.
        bounds: `(lower, upper)`, each shaped like `params`. A number stands for all parameters below it, and
            None or a key that is left out for no bound.
        minibatch: the rows of `data` that each step draws. Default: 2,048, where that is faster than all.
        state: the `.state` of a stopped run, to go on from. The other arguments must be that run's.
        stop_after: the most steps that this call takes.
        solver: one of `swdjax.solvers`. Default: a grid up to three dimensions, and `Critic` above.
        progress: whether an eager call shows a bar.

    Examples:
        >>> data = 3 + jax.random.normal(jax.random.key(0), (500,))
        >>> fitted = fit(jax.random.key(1), lambda key, mean: Measure(mean[None], scales=1.0), 0.0, data, 0.5)
        >>> round(float(fitted.params)), bool(fitted.converged)
        (3, True)
    """
    descent, params = posed(key, model, params, data, sigma, optimizer, steps, bounds, minibatch, solver)
    if stop_after is not None and not (type(stop_after) is int and stop_after == 0):
        check_count(stop_after, "stop_after")
    descent, now = (
        (descent, descent.start(key, params)) if state is None else resumed(state, descent, key, params)
    )
    return finished(key, descent, now, descent.steps if stop_after is None else stop_after, progress)


def posed(
    key: PRNGKeyArray,
    model: Model,
    params: Params,
    data: Sample,
    sigma: Any,
    optimizer: optax.GradientTransformation | None,
    steps: int | None,
    bounds: tuple[Params, Params] | None,
    minibatch: int | None,
    solver: Solver | None,
) -> tuple[Descent, Params]:
    """The door: the run that `fit`'s arguments ask for, and its start, moved into the bounds."""
    check_key(key)
    params = checked_params(params)
    if steps is None:
        steps = STEPS if len(flat(params)) < NETWORK else NETWORK_STEPS
    check_count(steps, "steps", MOST_STEPS)
    if minibatch is not None:
        check_count(minibatch, "minibatch", LARGEST_MINIBATCH)
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an Optax optimiser, such as optax.adam(0.01); got {optimizer!r}")
    if optimizer is not None:
        _check_updates(optimizer, params)
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"model must be a function (key, params) -> draws or a Measure; got {model!r}")
    box, valid = Box.of(bounds, params)
    params = shaped(box.clip(flat(params)), params)

    sigmas = jax.vmap(sigma)(jnp.arange(steps)) if callable(sigma) else None
    if sigmas is not None:
        valid = valid & non_negative(sigmas, "sigma's schedule")
    last = sigma if sigmas is None else sigmas[-1]
    valid = valid & pose({"data": data, OUTPUT: model(key, params)}, last)[0].valid
    problem, columns = pose({"data": data}, last)
    n, d = len(as_measure(data, "data").points), problem.points.shape[1]
    traced = Traced.of(model, key, params)
    random = _is_random(traced, key, params)

    tracker = choose_tracker(solver, d, (random, False))
    if minibatch is None and isinstance(tracker, Gridded) and sigmas is None:
        tracker = replace(tracker, steady=True)
    elif n > (minibatch or MINIBATCH):
        tracker, minibatch = choose_tracker(solver, d, (random, True)), minibatch or MINIBATCH
    else:
        minibatch = None
    points = jnp.where(problem.weights[:, None] > 0, problem.points, 0)
    cloud = Cloud(points, jnp.asarray(problem.weights), jnp.asarray(problem.scales))
    sigmas = jnp.full(steps, problem.sigma if sigmas is None else sigmas, points.dtype)
    origin, valid = jnp.asarray(problem.origin), jnp.asarray(valid)
    descent = Descent(
        traced, cloud, origin, valid, sigmas, box, random, tracker, columns, optimizer, minibatch
    )
    return without_derivative((descent, params))


def _check_updates(optimizer: optax.GradientTransformation, params: Params) -> None:
    update = optax.with_extra_args_support(optimizer).update
    try:
        jax.eval_shape(lambda params: update(params, optimizer.init(params), params, value=1.0), params)
    except TypeError as error:
        raise TypeError(
            f"optimizer must need only a gradient and a value, and no line search: {error}"
        ) from error


def _is_random(model: Traced, key: PRNGKeyArray, params: Params) -> bool:
    """`vmap` over keys refuses to leave an output unbatched exactly if it depends on the key."""
    try:
        jax.eval_shape(jax.vmap(model, (0, None), None), key[None], params)
    except ValueError:
        return True
    return False


def finished(key: PRNGKeyArray, descent: Descent, now: Progress, count: int, progress: bool) -> Fit:
    """The fit after `count` more steps."""
    if progress and not is_traced(key, descent, now):
        count = min(count, descent.steps - int(now.step))
        size = max(1, -(-count // BLOCKS))
        with Runner(progress=True).bar(count, "steps") as bar:
            for done in range(0, count, size):
                now = jax.block_until_ready(descent.run(key, now, min(size, count - done)))
                bar.update(min(size, count - done))
    else:
        now = descent.run(key, now, count)
    fitted = _summary(key, descent, now)
    if not is_traced(diverged := known(fitted.diverged)) and diverged:
        message = "the fit diverged, and holds its last finite parameters: try bounds, or smaller steps"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    # An eager call adds these NaN on the host, where `jax_debug_nans` does not take them for a fault.
    losses, step = known(now.losses), known(now.step)
    run = np.arange(descent.steps) < step
    return replace(fitted, losses=namespace(losses, step).where(run, losses, np.nan))


@jax.jit
def _summary(key: PRNGKeyArray, descent: Descent, end: Progress) -> Fit:
    values, _, converged, diverged = descent.outcome(end)
    params = shaped(jnp.where(descent.valid, values, jnp.nan), end.params)
    rows = REPORTED_DRAWS if descent.origin.shape[1] <= 5 else REPORTED_DRAWS_WITHOUT_GRID
    model = descent.pooled_output(jax.random.fold_in(key, descent.steps + 1), params, rows)
    clouds = Clouds(model, descent.data, descent.sigmas[jnp.maximum(end.step - 1, 0)])
    converged = converged & jnp.isfinite(model.weights).all()
    return Fit(params, end.losses, converged, diverged, FitState.of(descent, end), clouds)


def _reported(clouds: Clouds) -> tuple[Scalar, Scalar]:
    x, y, sigma = clouds
    if sigma.ndim and is_traced(clouds):  # a batch from `vmap`
        return jax.lax.map(_reported, clouds)
    if sigma.ndim:
        members = jax.device_get(clouds)
        found = [_reported(jax.tree.map(itemgetter(k), members)) for k in range(len(sigma))]
        return jax.tree.map(lambda *figures: jnp.stack(figures), *found)
    if not is_traced(valid := jnp.isfinite(x.weights).all()) and not valid:
        return sigma * jnp.nan, sigma * jnp.nan
    if y.points.shape[1] > 3 and len(y.points) > REPORTED_ROWS:
        y = jax.tree.map(jnp.asarray, y).thinned(REPORTED_ROWS)
    solution = solve(Measure(*x), Measure(*y), sigma)
    return solution.value, solution.error
