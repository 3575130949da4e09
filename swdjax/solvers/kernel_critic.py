"""The solver for overlapping samples in high dimension: a small network on kernel density features."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.loops import is_accelerated
from swdjax.solvers.base import Atoms, Estimate, PerAtom, Points, Scalar, Solver, check_rtol, dot, length
from swdjax.solvers.bracket import DEFAULT_RTOL, Bracket, compute_effort
from swdjax.solvers.components import Component, partition_atoms
from swdjax.solvers.contracted_mixture import NODE_TILE_SIZE, ContractedMixture, generate_quantiles
from swdjax.solvers.kernel_features import FEATURE_COUNT, FeatureMap, Features
from swdjax.solvers.kernel_network import Preprocessor, train_network
from swdjax.solvers.nodes import PerNode, Signed
from swdjax.solvers.summed_flux import compute_flux_bound
from swdjax.solvers.tabulated import TabulatedWitness, WitnessTable
from swdjax.solvers.training import WIDEST

BLOCK_SIZE, STEP_COUNT = 8192, 1000  # at the default rtol
TRAINING_BLOCKS, HELD_OUT_BLOCKS, FLUX_BLOCKS = 3, 2, 1.5  # of nodes
# Above this many atoms, the nodes fall with this power of their number. Larger samples are smoother.
FULL_BUDGET_ATOMS, BUDGET_EXPONENT = 4096, 0.6
MAX_BLOCK_COORDINATES = 2**22  # nodes × d. The held-out gradients take 72 times as many bytes
BRIDGE_PERIOD = 8  # one node in this many lies between two atoms, and only constrains the slope
# The relative error at the default budget, as a polynomial in the control variate's residual. It covers
# the errors seen against dense grids, products and `MaxMin`'s lower bounds.
ERROR_COEFFICIENTS = (0.02, 0.1, 0.3)
MAX_TRUSTED_BIAS, MAX_TRUSTED_SLOPE = 0.3, 2.0
OUTLIER_RADIUS = 2.0  # in units of the mean radius of the atoms plus their scale


class CriticBudget(NamedTuple):
    block_size: int  # nodes, a multiple of NODE_TILE_SIZE
    step_count: int
    width: int


@dataclass(frozen=True)
class KernelCritic(Solver):
    """The solver for overlapping samples in any dimension, with the summed flux as its upper bound.

    Args:
        width: of the network's two hidden layers.
        rtol: the relative error to aim for, which sets the nodes and the training steps. Default: 0.1.

    Examples:
        >>> import swdjax
        >>> x, y = (swdjax.Measure(jnp.zeros((1, 8)), scales=scale) for scale in (1.0, 1.5))
        >>> round(float(swdjax.distance(x, y, 1.0, solver=KernelCritic())), 1)  # E|Z| · (√3.25 − √2)
        1.1
    """

    width: int = 32
    rtol: float | None = None

    def __post_init__(self) -> None:
        check_count(self.width, "width", WIDEST)
        check_rtol(self.rtol)

    def with_rtol(self, rtol: float | None) -> "KernelCritic":
        return replace(self, rtol=self.rtol or rtol)

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, TabulatedWitness]:
        bracket, witness = self.compute_bracket(Signed.of(atoms, weights), key)
        return bracket.to_estimate(self.rtol or DEFAULT_RTOL), witness

    @partial(jax.jit, static_argnums=0)
    def compute_bracket(self, signed: Signed, key: PRNGKeyArray) -> tuple[Bracket, TabulatedWitness]:
        """Train a critic for each separated component, and bound their sum."""
        budget, partition = self._compute_budget(*signed.points.shape), partition_atoms(signed)
        node_count = int((~_mark_bridges(HELD_OUT_BLOCKS * budget.block_size)).sum())
        node_labels = jnp.arange(node_count) * partition.component_count // node_count

        def add_component(index: Array, state: tuple[_Totals, WitnessTable]) -> tuple[_Totals, WitnessTable]:
            component = partition.extract_component(signed, index)
            totals, table = _solve_component(component, jax.random.fold_in(key, index), budget)
            return jax.tree.map(jnp.add, state[0], totals), state[1].replace_rows(node_labels == index, table)

        zero = jnp.zeros_like(partition.imbalance_cost)
        initial = _Totals(zero, zero, zero, zero, zero), WitnessTable.allocate(node_count, signed.points)
        totals, table = jax.lax.fori_loop(0, partition.component_count, add_component, initial)
        upper = totals.flux + 2 * jnp.sqrt(totals.flux_variance) + partition.imbalance_cost
        bracket = Bracket(totals.value, jnp.sqrt(totals.variance), zero, upper, totals.bias)
        return bracket, TabulatedWitness.from_table(table, partition.component_count)

    def _compute_budget(self, atom_count: int, dimension: int) -> CriticBudget:
        effort = compute_effort(self.rtol or DEFAULT_RTOL)
        node_count = effort * BLOCK_SIZE * min(1, (FULL_BUDGET_ATOMS / atom_count) ** BUDGET_EXPONENT)
        tile_count = round(min(node_count, MAX_BLOCK_COORDINATES / dimension) / NODE_TILE_SIZE)
        return CriticBudget(NODE_TILE_SIZE * max(tile_count, 1), round(effort * STEP_COUNT), self.width)


class _Totals(NamedTuple):
    """Sums over the components."""

    value: Scalar
    variance: Scalar
    bias: Scalar  # an estimate of the value's systematic error
    flux: Scalar
    flux_variance: Scalar


def _solve_component(
    component: Component, key: PRNGKeyArray, budget: CriticBudget
) -> tuple[_Totals, WitnessTable]:
    node_key, network_key, flux_key = jax.random.split(key, 3)
    training_count = TRAINING_BLOCKS * budget.block_size
    nodes, weights = _sample_nodes(
        component.mixture, node_key, training_count + HELD_OUT_BLOCKS * budget.block_size
    )
    features, feature_gradients, log_density = _compute_all_features(component.mixture, nodes, budget)

    def split[T](arrays: T) -> tuple[T, T]:
        """The training nodes and the held-out ones."""
        return (
            jax.tree.map(lambda array: array[..., :training_count], arrays),
            jax.tree.map(lambda array: array[..., training_count:], arrays),
        )

    preprocessor = Preprocessor.fit(*split((features, weights))[0])
    training, held_out = split(preprocessor.build_batch(features, weights))
    evaluation = train_network(training, budget.width, budget.step_count, network_key).evaluate(held_out)

    # At the optimum the flux is proportional to the excess, so this is the mean slope where mass moves.
    mean_slope = 1 + (evaluation.excess**2).sum() / (evaluation.excess.sum() + 1e-30)
    unit = jnp.where(component.is_resolved, component.unit * preprocessor.length_unit / mean_slope, 0)
    terms = 2 * component.mass * preprocessor.ratio_unit * unit * evaluation.objective
    is_sample = ~_mark_bridges(len(terms))
    variance = terms[is_sample].var() * float(is_sample.mean()) / len(terms)
    residual = jnp.sqrt((held_out.weights * held_out.residual**2).mean())

    in_features, in_coordinates = jnp.split(evaluation.partials / mean_slope, [len(held_out.gram)])
    gradients = ((in_features / preprocessor.slopes[:, None]).T[..., None] * feature_gradients).sum(1)
    gradients = gradients.at[:, : len(in_coordinates)].add(in_coordinates.T)
    table = WitnessTable(
        nodes=component.to_global(nodes[training_count:]),
        log_density=log_density[training_count:] - nodes.shape[1] * jnp.log(component.unit),
        values=unit * (evaluation.values - evaluation.values[is_sample].mean()),
        gradients=dot(gradients, component.axes.T),
    )
    table = jax.tree.map(lambda rows: rows[is_sample], table)
    flux, flux_variance = compute_flux_bound(component, flux_key, round(FLUX_BLOCKS * budget.block_size))
    # A value above the bound is sampling noise, or a critic that has jumped across a gap.
    value = jnp.clip(terms.mean(), 0, flux + 2 * jnp.sqrt(flux_variance))
    constant, linear, quadratic = ERROR_COEFFICIENTS
    undertraining = max(1, STEP_COUNT / budget.step_count) ** 0.5
    relative_bias = undertraining * constant + linear * residual + quadratic * residual**2
    # The estimate holds for a network that has learned something. If it has not, only the bound remains.
    is_trusted = component.is_resolved & (relative_bias < MAX_TRUSTED_BIAS) & (mean_slope < MAX_TRUSTED_SLOPE)
    bias = jnp.where(is_trusted, relative_bias * value + _compute_outlier_cost(component), jnp.inf)
    return _Totals(value, variance, bias, flux, flux_variance), table


def _compute_outlier_cost(component: Component) -> Scalar:
    """The cost of moving far atoms to the bulk. They have too few nodes for the critic to account for it."""
    weights, radii = component.mixture.weights, length(component.mixture.points)
    excess = radii - OUTLIER_RADIUS * ((weights * radii).sum() / 2 + 1)
    return component.mass * component.unit * (weights * jnp.maximum(excess, 0)).sum()


def _mark_bridges(node_count: int) -> np.ndarray:
    return np.arange(node_count) % BRIDGE_PERIOD == 0


def _sample_nodes(mixture: ContractedMixture, key: PRNGKeyArray, count: int) -> tuple[Points, PerNode]:
    """Draws from the mean of the smoothed samples, and their weights in an integral.

    Bridge nodes have weight 0. Without them the critic could jump across a gap between clusters.
    """
    quantile_key, noise_key = jax.random.split(key)
    quantiles = generate_quantiles(quantile_key, count, mixture.points.dtype)
    # A bridge to a far atom is long, so it needs more nodes.
    partner_weights = mixture.weights * (1 + (mixture.points**2).sum(2))
    weights = jnp.stack([mixture.weights, partner_weights])
    (points, partners), variances = jax.vmap(mixture.select_atoms)(quantiles[:2], weights)
    is_bridge = _mark_bridges(count)
    points = points + jnp.where(is_bridge, quantiles[2], 0)[:, None] * (partners - points)
    noise = jnp.sqrt(variances[0])[:, None] * jax.random.normal(noise_key, points.shape, points.dtype)
    return points + noise, jnp.asarray(~is_bridge / (1 - is_bridge.mean()), points.dtype)


def _compute_all_features(
    mixture: ContractedMixture, nodes: Points, budget: CriticBudget
) -> tuple[Features, Float[Array, "held_out features d"], PerNode]:
    """The features and the log density at all nodes, and the features' gradients at the held-out ones."""
    compute_features = FeatureMap.from_mixture(mixture).compute_features
    tile_size = budget.block_size if is_accelerated() else NODE_TILE_SIZE
    tiles = nodes.reshape(-1, tile_size, mixture.dimension)
    held_out_count = HELD_OUT_BLOCKS * budget.block_size // tile_size

    def add_tile(gradients: Array, tile: tuple[Array, Points]) -> tuple[Array, tuple[Features, PerNode]]:
        features, tile_gradients, log_density = compute_features(tile[1])
        return gradients.at[tile[0]].set(tile_gradients.swapaxes(0, 1)), (features, log_density)

    # Training tiles all write to index 0, which the first held-out tile overwrites.
    indices = jnp.maximum(jnp.arange(len(tiles)) - (len(tiles) - held_out_count), 0)
    shape = held_out_count, tile_size, FEATURE_COUNT, mixture.dimension
    gradients, outputs = jax.lax.scan(add_tile, jnp.zeros(shape, nodes.dtype), (indices, tiles))
    features, log_density = jax.tree.map(
        lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1), outputs
    )
    return features, gradients.reshape(-1, *shape[2:]), log_density
