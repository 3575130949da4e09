"""The choice among solvers inside a trace, where the data are not known until it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from swdjax.loops import only_if
from swdjax.solvers.base import Atoms, Batch, Estimate, PerAtom, Points, Slopes, Solver, Witness


@dataclass(frozen=True)
class Ladder(Solver):
    """All rungs are compiled, and only the one that `pick` names is run."""

    rungs: tuple[Solver, ...]
    pick: Callable[[Atoms], Int[Array, ""]]

    @property
    def anchors(self) -> int:
        return max(rung.anchors for rung in self.rungs)

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, "Picked"]:
        index = self.pick(atoms)
        results = self._run(index, lambda rung: rung.solve(atoms, weights, key))
        estimates, witnesses = zip(*results, strict=True)
        return _sum(estimates), Picked(index, witnesses)

    def with_batch[T](self, atoms: Atoms, key: PRNGKeyArray, use: Callable[[Batch], T]) -> T:
        return _sum(self._run(self.pick(atoms), lambda rung: rung.with_batch(atoms, key, use)))

    def _run[T](self, index: Array, call: Callable[[Solver], T]) -> list[T]:
        """The result for one rung, and zeros for the others."""
        return [
            only_if(index == k, partial(call, rung), in_turn=rung.bulky) for k, rung in enumerate(self.rungs)
        ]


class Picked(NamedTuple):
    rung: Int[Array, ""]
    witnesses: tuple[Witness, ...]

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        return _sum(
            [
                only_if(self.rung == k, partial(w.smoothed, points, scales))
                for k, w in enumerate(self.witnesses)
            ]
        )


def _sum[T](results: Sequence[T]) -> T:
    return reduce(partial(jax.tree.map, jnp.add), results)
