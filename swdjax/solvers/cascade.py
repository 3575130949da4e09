"""The default without a grid: a short list of stages, each of which runs only if its condition holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from swdjax.arrays import is_traced
from swdjax.loops import only_if
from swdjax.solvers.base import (
    Atoms,
    Estimate,
    Monitor,
    PerAtom,
    Scalar,
    Solver,
    Witness,
    check_rtol,
    closed_bounds,
)
from swdjax.solvers.bracket import DEFAULT_RTOL, Bracket, compute_effort, has_optimality_gap
from swdjax.solvers.components import partition_atoms
from swdjax.solvers.cones import train_cones
from swdjax.solvers.critic import Critic
from swdjax.solvers.kernel_critic import KernelCritic
from swdjax.solvers.ladder import Picked
from swdjax.solvers.max_min import DRAW_COUNT, RESCALED, STEP_COUNT, MaxMin, is_trainable
from swdjax.solvers.moments import Moments
from swdjax.solvers.nodes import Signed

# The least share of mass that must cancel for the kernel critic, and for the plain network, to beat `MaxMin`.
MIN_KERNEL_OVERLAP, MIN_NETWORK_OVERLAP = 0.4, 0.6
OVERLAP_NODE_COUNT = 512
# Later stages run while the error is above this share of rtol. `MaxMin` on too many rows to train is slow
# and seldom gains, so it has the second share.
REFINEMENT_SHARE, LARGE_REFINEMENT_SHARE = 0.6, 2.0
# Smaller components gain nothing from a kernel critic each, which costs about a second.
MIN_COMPONENT_ATOMS = 64
DEFAULT_REPLICATE_RTOL = 0.2
ANCHOR_RTOL_SHARE = 0.75  # the rest of a replicate's rtol is for its scatter about the calibration
QUICK_DRAW_COUNT = 256  # so few draws raise the tubes' bound by about 3%


@dataclass(frozen=True)
class Cascade(Solver):
    """Closed forms, `KernelCritic` if the samples overlap, and more witnesses while the error is large.

    Args:
        cones: whether to include the stage for atoms whose scales differ.
        quick: whether the solve calibrates replicates, to which `rtol` then refers. Its bounds are looser.
        rtol: the relative error to aim for. Default: 0.1, or 0.2 if `quick`.

    Examples:
        >>> import swdjax
        >>> x, y = (swdjax.Measure(jnp.zeros((1, 8)), scales=scale) for scale in (1.0, 1.5))
        >>> round(float(swdjax.distance(x, y, 1.0, solver=Cascade())), 2)  # E|Z| · (√3.25 − √2)
        1.07
    """

    cones: bool = True
    quick: bool = False
    rtol: float | None = None

    is_staged = True

    def __post_init__(self) -> None:
        check_rtol(self.rtol)

    def with_rtol(self, rtol: float | None) -> "Cascade":
        return replace(self, rtol=self.rtol or rtol)

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Witness]:
        return self.solve_in_stages(atoms, weights, key, Monitor())

    def solve_in_stages(
        self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray, monitor: Monitor
    ) -> tuple[Estimate, Witness]:
        rtol = self.rtol or DEFAULT_RTOL
        effort = compute_effort(rtol)
        draw_count = round(min(effort, 1) * DRAW_COUNT)
        if self.quick:
            replicate_rtol = self.rtol or DEFAULT_REPLICATE_RTOL
            rtol, draw_count = ANCHOR_RTOL_SHARE * replicate_rtol, QUICK_DRAW_COUNT
            # By default `MaxMin` keeps its full effort: calibration would pass its bias to all replicates.
            effort = compute_effort(replicate_rtol * DEFAULT_RTOL / DEFAULT_REPLICATE_RTOL)
        max_min = MaxMin(round(effort * STEP_COUNT), draw_count)
        overlap_key, kernel_key, network_key, max_min_key, cones_key, tubes_key = jax.random.split(key, 6)

        monitor.report_stage("closed forms")
        signed, overlap, is_fragmented, bracket, moments = _solve_closed_forms(atoms, weights, overlap_key)
        stages = _Stages(monitor, bracket, [moments])

        suits_kernel = ((overlap > MIN_KERNEL_OVERLAP) & ~is_fragmented) | _has_unequal_scales(
            signed, stages.best
        )
        stages.run_stage(
            "kernel critic",
            suits_kernel & _has_gap(stages.best),
            lambda: KernelCritic(rtol=rtol).compute_bracket(signed, kernel_key),
        )

        target = rtol * (REFINEMENT_SHARE if is_trainable(signed.sides) else LARGE_REFINEMENT_SHARE)
        needs_max_min = _needs_refinement(stages.best, target)
        suits_network = (overlap > MIN_NETWORK_OVERLAP) | _has_unequal_scales(signed, stages.best)
        stages.run_stage(
            "network critic",
            suits_network & _needs_refinement(stages.best, REFINEMENT_SHARE * rtol),
            lambda: Critic(steps=round(effort * Critic.steps)).compute_bracket(signed, network_key),
        )

        result = stages.run_stage(
            "max-min", needs_max_min, lambda: max_min.train_witness(signed, stages.best.lower, max_min_key)
        )
        if result is None:
            return _to_estimate(stages.best, rtol), stages.get_witness()

        if self.cones:
            needs_cones = needs_max_min & _has_gap(stages.best) & _has_unequal_scales(signed, result.bracket)
            stages.run_stage(
                "cones", needs_cones, lambda: train_cones(signed, result.witness.function, cones_key)
            )

        if monitor.needs_bounds:
            stages.run_stage(
                "tubes",
                needs_max_min & result.has_gap,
                lambda: (max_min.compute_upper_bound(result, signed, tubes_key), None),
            )
        best = max_min.estimate_bias(stages.best, needs_max_min & result.is_trained)
        return _to_estimate(best, rtol), stages.get_witness()


@dataclass
class _Stages:
    """The best bracket so far, and the witnesses of the stages that have one."""

    monitor: Monitor
    best: Bracket
    witnesses: list[Witness]
    best_index: Int[Array, ""] | int = 0

    def run_stage(self, name: str, is_needed: Bool[Array, ""], stage: Callable[[], tuple[Any, ...]]) -> Any:
        """Merge the bracket and witness that `stage` returns as its first two fields, and return its output.

        A stage that is not needed gives zeros in a trace. Outside one it gives None, and is not compiled.
        """
        if is_traced(is_needed):
            output = only_if(is_needed, stage)
        elif is_needed:
            self.monitor.report_stage(name)
            output = stage()
        else:
            return None
        bracket, witness = output[:2]
        merged, is_better = _merge_brackets(self.best, bracket, is_needed)
        if witness is None:
            self.best = self.best._replace(upper=merged.upper)
        else:
            self.best, self.best_index = merged, jnp.where(is_better, len(self.witnesses), self.best_index)
            self.witnesses.append(witness)
        return output

    def get_witness(self) -> Witness:
        if is_traced(self.best_index):
            return Picked(jnp.asarray(self.best_index), tuple(self.witnesses))
        return self.witnesses[int(self.best_index)]


@jax.jit
def _solve_closed_forms(
    atoms: Atoms, weights: PerAtom, key: PRNGKeyArray
) -> tuple[Signed, Scalar, Bool[Array, ""], Bracket, Moments]:
    """The signed measure, its overlap, whether it has many small components, and the closed-form solution."""
    signed = Signed.of(atoms, weights)
    overlap = 1 - jnp.abs(signed.ratio(*signed.nodes(key, OVERLAP_NODE_COUNT))).mean()
    value, witness = Moments.best(signed)
    bracket = Bracket.from_lower_bound(value, 0 * value)._replace(upper=closed_bounds(atoms, weights)[1])
    component_count = partition_atoms(signed).component_count
    is_fragmented = (component_count > 1) & ((weights != 0).sum() < MIN_COMPONENT_ATOMS * component_count)
    return signed, overlap, is_fragmented, bracket, witness


@jax.jit
def _merge_brackets(old: Bracket, new: Bracket, is_valid: Array) -> tuple[Bracket, Array]:
    """The better value within the tighter bounds, and whether that value is the new one."""
    lower, upper = jnp.fmax(old.lower, new.lower), jnp.fmin(old.upper, new.upper)

    def get_score(bracket: Bracket) -> Scalar:
        is_plausible = bracket.value <= 1.02 * upper + 2 * bracket.standard_error
        return jnp.where(is_plausible, bracket.value - bracket.standard_error, -jnp.inf)

    is_better = is_valid & (get_score(new) > get_score(old))
    best, other = optax.tree.where(is_better, (new, old), (old, new))
    # The other bracket's estimate of the bias carries over, unless the best value contradicts it.
    is_consistent = jnp.abs(best.value - other.value) <= other.bias + 2 * other.standard_error
    bias = jnp.minimum(best.bias, jnp.where(is_consistent, other.bias + other.standard_error, jnp.inf))
    return optax.tree.where(is_valid, best._replace(lower=lower, upper=upper, bias=bias), old), is_better


@jax.jit
def _has_gap(bracket: Bracket) -> Bool[Array, ""]:
    return has_optimality_gap(bracket.lower, bracket.upper)


@jax.jit
def _has_unequal_scales(signed: Signed, bracket: Bracket) -> Bool[Array, ""]:
    return signed.rescaling() > RESCALED * bracket.value


@jax.jit
def _needs_refinement(bracket: Bracket, target: float) -> Bool[Array, ""]:
    """Without an estimate of the bias, refinement goes on until the bounds meet."""
    return _has_gap(bracket) & (jnp.isinf(bracket.bias) | (bracket.compute_error() > target * bracket.value))


_to_estimate = jax.jit(Bracket.to_estimate)
