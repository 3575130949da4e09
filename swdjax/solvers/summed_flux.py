"""An upper bound for overlapping samples, in time linear in their rows.

The path of `ContractedMixture` takes μ − ν to 0, so its flux summed over time is a feasible flow J, and
S ≤ ∫|J|.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from swdjax.loops import map_chunks, roomy
from swdjax.solvers.base import Points, Scalar, dot, length
from swdjax.solvers.components import Component
from swdjax.solvers.contracted_mixture import (
    MIN_LOGIT,
    NODE_TILE_SIZE,
    ContractedMixture,
    Time,
    generate_quantiles,
)
from swdjax.solvers.nodes import PerNode

TIME_COUNT = 8  # of the Gauss–Legendre rule
MAX_RATE = 16.0  # of an axis's contraction, relative to that of the widest
MIN_TIME_OFFSET = 1e-5  # the least 1 − t that float32 resolves


def compute_flux_bound(component: Component, key: PRNGKeyArray, node_count: int) -> tuple[Scalar, Scalar]:
    """An estimate of ∫|J|, and its variance. It is infinite where rounding hides the scale of an atom."""
    norms, is_accurate = _sample_flux_norms(component.mixture, key, node_count)
    norms = component.mass * component.unit * norms
    return jnp.where(is_accurate & component.is_resolved, norms.mean(), jnp.inf), norms.var() / node_count


def _sample_flux_norms(mixture: ContractedMixture, key: PRNGKeyArray, count: int) -> tuple[PerNode, Array]:
    """Importance samples of ∫|J|, and whether the time quadrature resolves the finest detail."""
    times, steps, is_accurate = _build_time_quadrature(mixture)
    atom_key, noise_key = jax.random.split(key)
    points, variances = mixture.select_atoms(
        generate_quantiles(atom_key, count, times.dtype)[0], mixture.weights
    )
    time_indices = np.arange(count) % TIME_COUNT
    node_times, time_shares = times[time_indices], np.bincount(time_indices) / count
    widths = jax.vmap(mixture.compute_widths)(node_times)
    widths = widths / jax.vmap(mixture.compute_precisions)(node_times, variances)[:, None]
    nodes = node_times * points + jnp.sqrt(widths) * jax.random.normal(noise_key, points.shape, points.dtype)

    def compute_norms(nodes: Points) -> PerNode:
        displacements, log_densities = jax.lax.map(
            lambda rule: _compute_displacements(mixture, nodes, *rule), (times, steps)
        )
        densities = jnp.exp(jnp.maximum(log_densities - log_densities.max((0, 1), keepdims=True), MIN_LOGIT))
        fluxes = densities[..., None] * displacements
        sampling_density = dot(time_shares.astype(nodes.dtype), densities.mean(1))
        return length((fluxes[:, 0] - fluxes[:, 1]).sum(0)) / sampling_density

    return map_chunks(
        compute_norms, nodes, min(roomy(NODE_TILE_SIZE), 2**20 // mixture.dimension)
    ), is_accurate


def _build_time_quadrature(mixture: ContractedMixture) -> tuple[Array, Array, Array]:
    """The `(TIME_COUNT, d)` times and steps, and whether float32 can follow them.

    Each axis contracts at a rate inverse to its variance, as under Langevin dynamics, whose summed flux is a
    gradient field.
    """
    variances = 1 + mixture.axis_variances
    rates = jnp.minimum(variances.max() / variances, MAX_RATE)
    # Detail at the least scale vanishes by 1 − t = offset, so the rule is uniform in log(offset + 1 − t).
    min_variance = mixture.variances.min()
    offset = min_variance / (2 * length(rates * (variances - min_variance)) + 2 * (rates.max() - 1) + 1e-6)
    is_accurate, offset = offset > MIN_TIME_OFFSET, jnp.maximum(offset, MIN_TIME_OFFSET)
    roots, weights = (jnp.asarray(a, offset.dtype) for a in np.polynomial.legendre.leggauss(TIME_COUNT))
    log_range = jnp.log1p(1 / offset)
    elapsed = offset * jnp.expm1(log_range * (roots + 1) / 2)
    times = (1 - elapsed[:, None]) ** rates[None]
    steps = weights / 2 * log_range * (offset + elapsed) / (1 - elapsed)
    return times, steps[:, None] * rates[None] * times, is_accurate


def _compute_displacements(
    mixture: ContractedMixture, nodes: Points, time: Time, step: Time
) -> tuple[Array, Array]:
    """Each sample's mean velocity times `step`, and its log density, at the nodes.

    The mass of atom i has velocity x_i + (z − t·x_i)·(d/dt) log(w / ρ_i) / 2.
    """
    widths = mixture.compute_widths(time)
    moments = mixture.compute_moments(nodes, time, 1 / widths, jnp.ones_like)
    share, share_step = jax.jvp(mixture.compute_scale_share, (time,), (step,))
    mean_points = moments.points - moments.excess_points
    width_rate = (time * mixture.axis_variances / widths)[None, None]
    contraction = mean_points - width_rate * (nodes[None] - time[None, None] * mean_points)
    rescaling = moments.excess[..., None] * nodes[None] - time[None, None] * moments.excess_points
    log_normalizer = (nodes**2 / widths[None] + jnp.log(widths)[None]).sum(1) / 2
    displacements = step[None, None] * contraction - share_step / (2 * share) * rescaling
    return displacements, moments.log_density - log_normalizer[None]
