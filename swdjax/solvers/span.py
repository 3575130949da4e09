"""Exact reduction to the span of the atoms: directions in which none varies do not change the distance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from swdjax.solvers.base import (
    Atoms,
    Batch,
    Estimate,
    Monitor,
    PerAtom,
    Points,
    Slopes,
    Solver,
    Witness,
    length,
    weighted_sum,
)


@dataclass(frozen=True)
class Span(Solver):
    """`solver` on the first `rank` principal axes. What lies off them counts in the error.

    Examples:
        >>> import swdjax
        >>> swdjax.choose_solver([[0, 0]], [[3, 4]], 1.0)
        Span(solver=Cdf(knots=384), rank=1)
    """

    solver: Solver
    rank: int

    @property
    def sided(self) -> bool:
        return self.solver.sided

    @property
    def anchors(self) -> int:
        return self.solver.anchors

    @property
    def is_staged(self) -> bool:
        return self.solver.is_staged

    def with_rtol(self, rtol: float | None) -> "Span":
        return replace(self, solver=self.solver.with_rtol(rtol))

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, "Cylinder"]:
        return self.solve_in_stages(atoms, weights, key, Monitor())

    def solve_in_stages(
        self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray, monitor: Monitor
    ) -> tuple[Estimate, "Cylinder"]:
        estimate, witness = self.solver.solve_in_stages(self._projected(atoms), weights, key, monitor)
        return self._widened(estimate, atoms, weights), Cylinder(witness, jnp.zeros(self.rank, bool))

    def with_batch[T](self, atoms: Atoms, key: PRNGKeyArray, use: Callable[[Batch], T]) -> T:
        def use_widened(batch: Batch) -> T:
            return use(batch._replace(solve=lambda rows: self._widened(batch.solve(rows), atoms, rows)))

        return self.solver.with_batch(self._projected(atoms), key, use_widened)

    def _projected(self, atoms: Atoms) -> Atoms:
        return atoms._replace(points=atoms.points[:, : self.rank])

    def _widened(self, estimate: Estimate, atoms: Atoms, weights: Array) -> Estimate:
        rescaling = (
            jnp.abs(atoms.scales - atoms.scales[jnp.argmax(atoms.mass)]) * atoms.points.shape[1] ** 0.5
        )
        dropped = weighted_sum(jnp.abs(weights), length(atoms.points[:, self.rank :]) + rescaling)
        converged = estimate.converged & (dropped <= 0.01 * estimate.value)
        return estimate._replace(
            error=estimate.error + dropped, upper=estimate.upper + dropped, converged=converged
        )


class Cylinder(NamedTuple):
    """A witness that is constant along the dropped axes."""

    witness: Witness
    kept: Array  # only its length counts

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        slopes = self.witness.smoothed(points[:, : len(self.kept)], scales)
        return slopes._replace(points=jnp.zeros_like(points).at[:, : len(self.kept)].set(slopes.points))
