"""The norms of many numbered signed measures, each by a solver's fast batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from swdjax.arrays import known, namespace, require
from swdjax.core import TOO_FINE, TOO_WIDE, reported
from swdjax.frame import Frame, framed
from swdjax.loops import map_chunks
from swdjax.problem import Problem
from swdjax.runner import Runner, check_batch, default_batch
from swdjax.solvers.base import Atoms, Batch, Rows, Solver, within_closed_bounds

Numbers = Int[Array, "batch"]


class Replicates(NamedTuple):
    value: Float[Array, "batch"]
    error: Float[Array, "batch"]  # infinite where the value awaits calibration
    converged: Bool[Array, "batch"]

    def at(self, index: slice | Array | int) -> "Replicates":
        return Replicates(*(field[index] for field in self))


class Reweighted(NamedTuple):
    """Signed measures on the atoms of one problem, which are prepared once."""

    pool: Problem
    weights_of: Callable[[Numbers], Rows]  # a pytree

    def problem(self, number: Array) -> Problem:
        return self.pool._replace(weights=self.weights_of(number[None])[0])

    def norms(
        self, solver: Solver, rtol: float | None, key: PRNGKeyArray, numbers: Numbers, batch_size: int | None
    ) -> Replicates:
        frame, atoms, _ = framed(self.pool)

        def solve_all(batch: Batch) -> Replicates:
            def solve_chunk(numbers: Numbers) -> Replicates:
                weights = jnp.where(self.pool.valid, self.weights_of(numbers), 0)
                return _norms(batch, weights, atoms, frame, self.pool, solver, rtol)

            check_batch(batch_size, len(numbers), batch.numbers)
            size = batch_size or default_batch(min(batch.size, 2**24 // len(atoms.mass)), batch.numbers)
            return map_chunks(solve_chunk, numbers, size)

        return solver.with_batch(atoms, key, solve_all)


class Redrawn(NamedTuple):
    """Signed measures with atoms of their own. Each is prepared alone, so none is favoured."""

    problem: Callable[[Array], Problem]  # a pytree

    def norms(
        self, solver: Solver, rtol: float | None, key: PRNGKeyArray, numbers: Numbers, batch_size: int | None
    ) -> Replicates:
        def solve_one(number: Array) -> Replicates:
            problem = self.problem(number)
            frame, atoms, weights = framed(problem)

            def solve(batch: Batch) -> Replicates:
                check_batch(batch_size, len(numbers), batch.numbers + atoms.points.size)
                return _norms(batch, weights[None], atoms, frame, problem, solver, rtol).at(0)

            return solver.with_batch(atoms, key, solve)

        return (
            map_chunks(jax.vmap(solve_one), numbers, batch_size)
            if batch_size
            else jax.lax.map(solve_one, numbers)
        )


Scheme = Reweighted | Redrawn


def replicate(
    scheme: Scheme, solver: Solver, rtol: float | None, key: PRNGKeyArray, numbers: range, runner: Runner
) -> Replicates:
    """The scheme's norms. An eager call has refused bad input at the door, so NaN has few causes."""
    replicates = runner.map(_Work(solver, rtol), (scheme, key), numbers)
    values = known(replicates.value)
    drawn = "the reference may have drawn NaN or infinite values. If not, " * isinstance(scheme, Redrawn)
    require(
        ~namespace(values).isnan(values).any(), f"{drawn}{TOO_FINE}. It may also be that the data {TOO_WIDE}"
    )
    return replicates


@dataclass(frozen=True)
class _Work:
    solver: Solver
    rtol: float | None

    def __call__(
        self, scheme: Scheme, key: PRNGKeyArray, numbers: Numbers, batch_size: int | None
    ) -> Replicates:
        return scheme.norms(self.solver, self.rtol, key, numbers, batch_size)


def _norms(
    batch: Batch,
    weights: Rows,
    atoms: Atoms,
    frame: Frame,
    problem: Problem,
    solver: Solver,
    rtol: float | None,
) -> Replicates:
    estimate = batch.solve(weights)
    value, error, _, _, converged = reported(
        within_closed_bounds(estimate, atoms, weights, rtol), frame, problem.valid
    )
    rough = jnp.isinf(estimate.error) & ~converged & jnp.isfinite(value) & (solver.anchors > 0)
    return Replicates(value, jnp.where(rough, jnp.inf, error), converged)
