"""What every solver takes and gives, and the bounds that hold without solving."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Real
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

Scalar = Float[Array, ""]
Points = Float[Array, "n d"]
PerAtom = Float[Array, "n"]
Rows = Float[Array, "batch n"]
PerRow = Float[Array, "batch"]

FEW_AXES = 5

# Accelerators lower the precision of products by default, and ours are sums of terms that cancel.
dot = partial(jnp.matmul, precision="highest")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Sides:
    """The most atoms that may have positive, and negative, weight. Static, because it sizes the tables."""

    positive: int
    negative: int


UNREAD = Sides(0, 0)  # in place of the true ones, for code that does not read them


class Atoms(NamedTuple):
    """The Gaussians N(points[i], scales[i]² I): centred, on their principal axes, and of size about 1."""

    points: Points
    scales: PerAtom
    mass: PerAtom  # each atom's share of the absolute weight to come; 0 marks padding
    sides: Sides

    def rank(self) -> Array:
        """The number of leading axes that matter: off them the atoms differ by no more than rounding."""
        residuals = dot(self.mass, jnp.sqrt(jax.lax.cumsum(jnp.square(self.points), axis=1, reverse=True)))
        rounding = jnp.finfo(residuals.dtype).eps * residuals[0]
        negligible = jnp.clip(0.01 * self.scales.max(), 8 * rounding, 100 * rounding)
        # Atoms of unequal scales differ in every direction.
        return jnp.where(
            jnp.ptp(self.scales) > 0, len(residuals), jnp.maximum((residuals > negligible).sum(), 1)
        )


class Slopes(NamedTuple):
    """g(x, s) = E f(x + sZ) at each row, and its derivatives."""

    value: PerAtom
    points: Points
    scales: PerAtom


class Witness(Protocol):
    """A pytree that stands for a 1-Lipschitz function f."""

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes: ...


class Estimate(NamedTuple):
    """A solver's answer, before rounding and the closed-form bounds are taken into account."""

    value: Scalar
    error: Scalar
    lower: Scalar
    upper: Scalar
    converged: Bool[Array, ""]

    @classmethod
    def unbounded(cls, value: Scalar) -> "Estimate":
        """A value of which its solver knows nothing more."""
        return cls(value, value + jnp.inf, 0 * value, value + jnp.inf, jnp.array(False))


class Batch(NamedTuple):
    """Prepared atoms: `solve` maps `(batch, n)` signed weights to an `Estimate` of `(batch,)` arrays."""

    solve: Callable[[Rows], Estimate]
    size: int  # rows at a time that keep the work in cache
    numbers: int  # about how many it holds for each of them


class Monitor(NamedTuple):
    """What the caller of a staged solver wants to know."""

    needs_bounds: bool = True
    report_stage: Callable[[str], object] = lambda name: None  # called before each stage that runs


def check_rtol(rtol: object) -> None:
    if rtol is not None and (isinstance(rtol, bool) or not isinstance(rtol, Real) or not 0 < float(rtol) < 1):
        raise ValueError(f"rtol must be None or a number between 0 and 1, and static under jit; got {rtol!r}")


class Solver(ABC):
    """A frozen, hashable set of options for the norm of Σ weights[i] · N(points[i], scales[i]² I).

    Examples:
        >>> import swdjax
        >>> isinstance(swdjax.choose_solver([0], [1], 1.0), Solver)
        True
    """

    @property
    def bulky(self) -> bool:
        """Whether one problem fills a device, so that `vmap` should take its members in turn."""
        return True

    @property
    def sided(self) -> bool:
        """Whether it reads `atoms.sides`. If not, only the total of the rows decides what is compiled."""
        return True

    @property
    def anchors(self) -> int:
        """The accurate solves that calibrate its batch, if that is only in proportion to the norm."""
        return 0

    @property
    def is_staged(self) -> bool:
        """Whether an eager call should take `solve_in_stages`, which compiles only the stages that run."""
        return False

    def with_rtol(self, rtol: float | None) -> "Solver":
        """This solver with the options that the user left unset fitted to `rtol`."""
        return self

    def solve_in_stages(
        self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray, monitor: Monitor
    ) -> tuple[Estimate, Witness]:
        """`solve`, called outside `jit`."""
        return self.solve(atoms, weights, key)

    @abstractmethod
    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Witness]:
        """The norm of one vector of weights that sum to 0, and the witness that attains it."""

    def prepare(self, atoms: Atoms, key: PRNGKeyArray) -> Batch:
        """Do once what many vectors of weights can share."""
        return Batch(
            partial(jax.lax.map, lambda weights: self.solve(atoms, weights, key)[0]), 1, len(atoms.mass)
        )

    def with_batch[T](self, atoms: Atoms, key: PRNGKeyArray, use: Callable[[Batch], T]) -> T:
        """`use` the prepared atoms. Going through here lets a choice of solver span the caller's loop."""
        return use(self.prepare(atoms, key))


@jax.custom_batching.sequential_vmap
def principal(matrix: Float[Array, "n d"]) -> tuple[Array, Float[Array, "d d"]]:
    """The singular values, largest first, and the right singular vectors as columns.

    `vmap` takes its members in turn: on a CPU, batched decompositions that run side by side can deadlock.
    """
    _, singular, right = jnp.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    return singular, right.T


def slopes_of(g: Callable[[Points, PerAtom], PerAtom], points: Points, scales: PerAtom) -> Slopes:
    """Differentiate a function that treats each row alone."""
    value, pull_back = jax.vjp(g, points, scales)
    return Slopes(value, *pull_back(jnp.ones_like(value)))


def quantile_rows(mass: PerAtom, count: int, offset: Array | float = 0.5) -> Array:
    """`count` row numbers at even steps of the cumulative mass: a stratified draw if `offset` is uniform."""
    total = jnp.cumsum(mass)
    wanted = total[-1] * (jnp.arange(count, dtype=mass.dtype) + offset) / count
    rows = jnp.searchsorted(total, wanted, method="compare_all" if count * len(mass) < 2**18 else "scan")
    return jnp.minimum(rows, len(mass) - 1)


def weighted_sum(weights: Float[Array, "... n"], values: PerAtom) -> Array:
    """`dot`, for a batch of rows: XLA's CPU product with one vector is several times slower than this."""
    return (weights * jnp.broadcast_to(values, weights.shape)).sum(-1)


def length(vectors: Array, axis: int = -1) -> Array:
    """The Euclidean length, kept above 0 so that it can divide and be differentiated."""
    return jnp.sqrt(jnp.square(vectors).sum(axis) + 1e-30)


def squared_distances(left: Points, right: Points) -> Float[Array, "n m"]:
    """By differences up to `FEW_AXES`, and above that by a matrix product, which is faster and less exact."""
    if left.shape[1] <= FEW_AXES:
        return reduce(
            jnp.add, (jnp.square(a[:, None] - b[None]) for a, b in zip(left.T, right.T, strict=True))
        )
    lengths = jnp.square(left).sum(1)[:, None] + jnp.square(right).sum(1)[None]
    return jnp.maximum(lengths - 2 * dot(left, right.T), 0)


def least_square(points: Points) -> PerAtom:
    """The rounding in `squared_distances` near each point."""
    eps = jnp.finfo(points.dtype).eps
    return jnp.square(points).sum(1) * (100 * eps**2 if points.shape[1] <= FEW_AXES else eps)


def mean_gaussian_length(d: int) -> float:
    """E|Z| for Z ~ N(0, I) in d dimensions."""
    return math.sqrt(2) * math.exp(math.lgamma((d + 1) / 2) - math.lgamma(d / 2))


def transport_ceiling(points: Points, mass: PerAtom, weights: Float[Array, "... n"], scale: Scalar) -> Array:
    """A bound on the norm of atoms that share one scale, from moving them all to the centre of `mass`."""
    size, offsets = jnp.abs(weights), points - dot(mass, points)[None]
    radii = length(offsets)
    # Once the dipoles are summed, Taylor's remainder falls like 1/σ.
    remainder = weighted_sum(size, radii**2) / (math.sqrt(2 * math.pi) * jnp.maximum(scale, 1e-20))
    return jnp.minimum(weighted_sum(size, radii), length(dot(weights, offsets)) + remainder)


def closed_bounds(atoms: Atoms, weights: Float[Array, "... n"]) -> tuple[Array, Array]:
    """The shift of the mean, and the cost of giving all atoms one scale and one place."""
    points, scales, mass, _ = atoms
    scale = scales[jnp.argmax(mass)]
    rescaling = mean_gaussian_length(points.shape[1]) * weighted_sum(
        jnp.abs(weights), jnp.abs(scales - scale)
    )
    return length(dot(weights, points)), transport_ceiling(points, mass, weights, scale) + rescaling


def within_closed_bounds(
    estimate: Estimate, atoms: Atoms, weights: Float[Array, "... n"], rtol: float | None
) -> Estimate:
    """`estimate` held to `closed_bounds`, with rounding added to its error; NaN if rounding swamps it."""
    shift, ceiling = closed_bounds(atoms, weights)
    size = jnp.abs(weights)
    rounding = 2 * jnp.finfo(size.dtype).eps * weighted_sum(size, length(atoms.points) + atoms.scales)

    # The value does not wait on the solver's own bounds, so that `distance` never computes them.
    value = jnp.clip(estimate.value, shift, ceiling)
    lower, upper = jnp.clip(estimate.lower, shift, value), jnp.clip(estimate.upper, value, ceiling)
    width = jnp.maximum(value - lower, upper - value)
    error = jnp.minimum(estimate.error, width) + rounding
    smoothing = weighted_sum(size, atoms.scales)
    swamped = (smoothing > 0) & (rounding > 0.02 * jnp.maximum(value, smoothing))
    if rtol is None:
        converged = estimate.converged | (width <= 1e-3 * value + 4 * rounding)
    else:
        converged = (error <= rtol * value) | (value + error <= 8 * rounding)
    figures = (value, error, jnp.maximum(lower - rounding, 0), upper + rounding)
    value, error, lower, upper = (jnp.where(swamped, jnp.nan, figure) for figure in figures)
    return Estimate(value, error, lower, upper, converged)
