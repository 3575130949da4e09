"""The one gradient rule: hold the witness fixed, and differentiate Σ a_i g(x_i, s_i)."""

from typing import Any, NoReturn

import jax

from swdjax.arrays import is_traced
from swdjax.solvers.base import PerAtom, Points, Scalar, Slopes, Witness


@jax.custom_jvp
def pairing(witness: Witness, points: Points, scales: PerAtom, weights: PerAtom) -> PerAtom:
    """weights[i] · g(points[i], scales[i]), differentiable once in all but the witness."""
    return weights * witness.smoothed(points, scales).value


@pairing.defjvp
def _pairing_rule(primals: Any, tangents: Any) -> tuple[PerAtom, PerAtom]:
    weights, (_, d_points, d_scales, d_weights) = primals[3], tangents
    g = _slopes(*primals)
    moved = (g.points * d_points).sum(1) + g.scales * d_scales
    return weights * g.value, g.value * d_weights + weights * moved


@jax.custom_jvp
def _slopes(witness: Witness, points: Points, scales: PerAtom, weights: PerAtom) -> Slopes:
    """Takes `weights` only so that a second derivative in them is refused too."""
    return witness.smoothed(points, scales)


@_slopes.defjvp
def _refuse(primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError(
        "swdjax gives first derivatives only: the envelope rule holds the witness fixed, "
        "so its second derivative would be wrong"
    )


def without_derivative[T](inputs: T) -> T:
    """`inputs`, in which a derivative is an error and not a silent 0."""
    return jax.tree.map(lambda leaf: _underived(leaf) if is_traced(leaf) else leaf, inputs)


@jax.custom_jvp
def _underived(value: Any) -> Any:
    return value


@_underived.defjvp
def _refuse_any(primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError(
        "replicates and intervals have no derivative: differentiate `distance`, under vmap if need be"
    )


@jax.custom_jvp
def with_derivative_of(value: Scalar, surrogate: Scalar) -> Scalar:
    """`value`, with the derivative of `surrogate`, which is not computed unless that is asked for."""
    return value


@with_derivative_of.defjvp
def _surrogate_rule(primals: Any, tangents: Any) -> tuple[Scalar, Scalar]:
    return primals[0], tangents[1]
