"""Between a posed problem and a solver: the choice of one, and what every compiled call does round it."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from swdjax.arrays import is_traced, known, require
from swdjax.envelope import pairing
from swdjax.frame import Frame, Framed, cancelled, framed
from swdjax.problem import Problem
from swdjax.runner import track_stages
from swdjax.solvers.base import (
    UNREAD,
    Atoms,
    Estimate,
    Monitor,
    PerAtom,
    Solver,
    Witness,
    check_rtol,
    within_closed_bounds,
)
from swdjax.solvers.cdf import Cdf
from swdjax.solvers.choice import Task, choice, extents
from swdjax.solvers.flow import Flow

TOO_FINE = (
    "sigma is too small, beside the range of the data, for the resampling grid: raise it, as choose_sigma "
    "does, or remove far outliers"
)
TOO_WIDE = (
    "span so many times sigma that rounding swamps the distance: remove far outliers, solve far clusters "
    "apart, or use float64 with JAX's 64-bit mode"
)


def check_solver(solver: Solver | None) -> None:
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(f"solver must be an instance from swdjax.solvers, such as Flow(); got {solver!r}")


def chosen(
    problem: Problem, solver: Solver | None, task: Task, rtol: float | None, *, adapt: bool = False
) -> Solver:
    """The solver to compile: one that fits the data if they are known, otherwise one that adapts to them."""
    return _chosen(problem, solver, task, rtol, None if adapt else _framed(problem, task).atoms)


def _chosen(
    problem: Problem, solver: Solver | None, task: Task, rtol: float | None, atoms: Atoms | None
) -> Solver:
    check_rtol(rtol)
    check_solver(solver)
    scaled = is_traced(problem.scales) or bool(np.any(problem.scales))
    if atoms is None or is_traced(atoms) or not isinstance(solver, Cdf | Flow | None):
        return choice(solver, *problem.points.shape, None, scaled, task, rtol).traced()
    with jax.ensure_compile_time_eval():
        rank = int(_rank(atoms)) if problem.points.shape[1] > 1 else 1
        options = choice(solver, *problem.points.shape, rank, scaled, task, rtol)
        if len(options.rungs) == 1:
            return options.rungs[0]
        index, suits = options.index(rank, np.asarray(_extents(atoms, len(options.shapes[0]))))
    require(suits or options.fallback is not None or task is not Task.REPLICATES, TOO_FINE)
    return options.rungs[index]


def _framed(problem: Problem, task: Task) -> Framed:
    values = jax.tree.map(known, problem._replace(sides=UNREAD))
    # Known values may be constants inside someone's trace.
    with nullcontext() if is_traced(values) else jax.ensure_compile_time_eval():
        return _compiled_frame(values, task is not Task.REPLICATES)


@partial(jax.jit, static_argnames="cancel")
def _compiled_frame(problem: Problem, cancel: bool) -> Framed:
    return framed(cancelled(problem) if cancel else problem)


_rank, _extents = jax.jit(Atoms.rank), jax.jit(extents, static_argnames="axes")


def for_solver(problem: Problem, solver: Solver) -> Problem:
    """`problem` without static facts that `solver` does not read, since each new one would compile again."""
    return problem if solver.sided else problem._replace(sides=UNREAD)


def check_value(value: Array) -> None:
    """An eager call has refused bad input at the door, so NaN has this one cause."""
    require(~jnp.isnan(known(value)), f"the data {TOO_WIDE}")


def solved(
    problem: Problem,
    solver: Solver | None,
    key: PRNGKeyArray | None,
    task: Task = Task.DISTANCE,
    *,
    rtol: float | None = None,
    bounds: bool = True,
    progress: bool = False,
) -> tuple[Estimate, Frame, Witness]:
    """The norm of the problem's own weights, or without `bounds` its value alone. It has no derivative."""
    frame, atoms, weights = _framed(problem, task)
    solver = _chosen(problem, solver, task, rtol, atoms)
    atoms = atoms._replace(sides=for_solver(problem, solver).sides)
    # For an anchor, `rtol` refers to the replicates, so the solver decides whether the anchor converged.
    rtol = None if task is Task.ANCHOR else rtol
    is_eager = not is_traced(atoms, key)
    with track_stages(progress and is_eager) as report_stage:
        if solver.is_staged and is_eager:
            monitor = Monitor(bounds, report_stage)
            estimate, witness = solver.solve_in_stages(atoms, weights, key_or_fixed(key), monitor)
            estimate = _finalize_estimate(estimate, atoms, weights, frame, problem.valid, rtol)
        else:
            report_stage(type(solver).__name__)
            estimate, witness = _solved(atoms, weights, frame, problem.valid, solver, key, rtol, bounds)
        if progress:
            jax.block_until_ready(estimate)
    return estimate, frame, witness


@partial(jax.jit, static_argnames=("solver", "rtol", "bounds"))
def _solved(
    atoms: Atoms,
    weights: PerAtom,
    frame: Frame,
    valid: Array,
    solver: Solver,
    key: PRNGKeyArray | None,
    rtol: float | None,
    bounds: bool,
) -> tuple[Estimate, Witness]:
    estimate, witness = solver.solve(atoms, weights, key_or_fixed(key))
    estimate = _finalize_estimate(estimate, atoms, weights, frame, valid, rtol)
    return estimate if bounds else Estimate.unbounded(estimate.value), witness


@partial(jax.jit, static_argnames="rtol")
def _finalize_estimate(
    estimate: Estimate, atoms: Atoms, weights: PerAtom, frame: Frame, valid: Array, rtol: float | None
) -> Estimate:
    return reported(within_closed_bounds(estimate, atoms, weights, rtol), frame, valid)


def key_or_fixed(key: PRNGKeyArray | None) -> PRNGKeyArray:
    return jax.random.key(0) if key is None else key


def paired(problem: Problem, frame: Frame, witness: Witness) -> PerAtom:
    """Each atom's a · g(x, s) in the data's units, with the envelope rule's derivative."""
    points, scales = frame.points(problem.points), frame.scales(problem.scales, problem.sigma)
    return jnp.where(problem.valid, frame.unit, jnp.nan) * pairing(witness, points, scales, problem.weights)


def reported(estimate: Estimate, frame: Frame, valid: Array) -> Estimate:
    unit = jnp.where(valid, frame.unit, jnp.nan)
    value, error, lower, upper = (unit * figure for figure in estimate[:4])
    return Estimate(value, error, lower, upper, estimate.converged & jnp.isfinite(value))
