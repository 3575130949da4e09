"""Any solver as a tracker: each step solves the remembered batches from the start."""

from dataclasses import dataclass

from jaxtyping import PRNGKeyArray

from swdjax.core import paired, solved
from swdjax.estimation.tracker import Clouds, Past, Reading
from swdjax.solvers.base import Solver


@dataclass(frozen=True)
class Afresh:
    solver: Solver
    batches: tuple[bool, bool]

    def start(self, key: PRNGKeyArray, clouds: Clouds) -> Past:
        return Past.of(clouds, self.batches)

    def step(self, key: PRNGKeyArray, memory: Past, clouds: Clouds) -> tuple[Reading, Past]:
        _, frame, witness = solved(memory.seen(clouds).problem(), self.solver, key)
        value = paired(clouds.problem(), frame, witness).sum()
        return Reading(value, frame, (witness, witness)), memory.after(clouds)
