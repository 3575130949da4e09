"""The inputs of the kernel critic, with their gradients, and a control variate made from them.

With m = (μ + ν) / 2 and r = (μ − ν) / 2m, the distance is the largest 2·E_m[r f]. Let L u = Δu + ∇log m · ∇u.
Integration by parts gives E_m[r f] = E_m[∇u · ∇f + (r + L u) f] for any u. If u nearly solves L u = −r, the
right side has a small fraction of the variance of the left, both in training and in evaluation.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from swdjax.solvers.base import Points, dot, length
from swdjax.solvers.contracted_mixture import ContractedMixture
from swdjax.solvers.nodes import PerNode

# (time, factor on the precision): the samples themselves, a sharpened copy and a blurred one.
HEADS = ((1.0, 1.0), (1.0, 1.8), (0.6, 1.0))
FEATURE_COUNT = 2 * len(HEADS) + 3
RATIO_INDEX, DENSITY_INDEX = 0, 1  # of the first head's features
COORDINATE_COUNT = 20  # leading principal coordinates that are inputs too
RIDGE = 1e-4  # relative to the diagonal of the control variate's normal equations

PerFeature = Float[Array, "features nodes"]


class Features(NamedTuple):
    """Features at some nodes. Nodes are the last axis, along which a CPU vectorizes."""

    values: PerFeature
    generators: PerFeature  # L of each feature
    gram: Float[Array, "features features nodes"]  # of their gradients
    leading_gradients: Float[Array, "features coordinates nodes"]
    coordinates: Float[Array, "coordinates nodes"]
    ratio: PerNode  # r

    def normalize(self, means: Float[Array, "features"], slopes: Float[Array, "features"]) -> "Features":
        column = slopes[:, None]
        return self._replace(
            values=(self.values - means[:, None]) / column,
            generators=self.generators / column,
            gram=self.gram / column[None] / column[:, None],
            leading_gradients=self.leading_gradients / column[:, None],
        )


class FeatureMap(NamedTuple):
    mixture: ContractedMixture
    shift: Float[Array, "d"]
    quadratic_form: Float[Array, "d d"]  # the witness of the difference in covariance, to first order

    @classmethod
    def from_mixture(cls, mixture: ContractedMixture) -> "FeatureMap":
        weights = jnp.concatenate([mixture.weights[0], -mixture.weights[1]])
        points = mixture.points.reshape(-1, mixture.dimension)
        covariance = dot(weights[None] * points.T, points)
        covariance += dot(weights, mixture.variances.ravel()) * jnp.eye(mixture.dimension, dtype=points.dtype)
        variances = 1 + mixture.axis_variances
        return cls(mixture, dot(weights, points), covariance / jnp.add.outer(variances, variances))

    def compute_features(self, nodes: Points) -> tuple[Features, Array, PerNode]:
        """The features, their `(features, nodes, d)` gradients, and log m up to the constant d·log(2π)/2."""
        heads = jax.lax.map(lambda head: self._compute_head(nodes, *head), jnp.array(HEADS, nodes.dtype))
        head_features, log_densities, scores = heads
        values, gradients, laplacians = (
            jnp.concatenate([kernel.reshape(-1, *kernel.shape[2:]), closed_form])
            for kernel, closed_form in zip(head_features, self._compute_closed_forms(nodes), strict=True)
        )
        count = min(COORDINATE_COUNT, nodes.shape[1])
        features = Features(
            values=values,
            generators=laplacians + (gradients * scores[:1]).sum(2),
            gram=jnp.einsum("fnd,gnd->fgn", gradients, gradients, precision="highest"),
            leading_gradients=gradients[..., :count].swapaxes(1, 2),
            coordinates=nodes.T[:count],
            ratio=jnp.tanh(values[RATIO_INDEX] / 2),
        )
        return features, gradients, log_densities[0]

    def _compute_head(self, nodes: Points, time: Array, sharpness: Array) -> tuple[tuple, PerNode, Points]:
        """Two features with their gradients and Laplacians, then the mean density's log and its gradient.

        The features are the difference of the samples' log densities, and their mean less a Gaussian's.
        """
        mixture = self.mixture
        precision = sharpness / mixture.compute_widths(time)
        moments = mixture.compute_moments(nodes, jnp.full_like(precision, time), precision, lambda rho: rho)
        scaled_nodes = (nodes * precision[None])[None]
        gradients = time * precision[None, None] * moments.points - moments.excess[..., None] * scaled_nodes
        mean_square = (
            moments.squared_norm
            - 2 * time * (scaled_nodes * precision[None, None] * moments.excess_points).sum(2)
            + moments.squared_excess * (scaled_nodes**2).sum(2)
        )
        laplacians = mean_square - (gradients**2).sum(2) - moments.excess * precision.sum()

        curvature = precision - 1 / (1 / precision + time**2 * mixture.axis_variances)
        gaussian = (nodes**2 * curvature[None]).sum(1) / 2, nodes * curvature[None], curvature.sum()
        features = tuple(
            jnp.stack([sides[0] - sides[1], sides.mean(0) - trend])
            for sides, trend in zip((moments.log_density, gradients, laplacians), gaussian, strict=True)
        )
        log_density = jax.nn.logsumexp(moments.log_density, 0, 0.5) - (scaled_nodes[0] * nodes).sum(1) / 2
        score = (jax.nn.softmax(moments.log_density, 0)[..., None] * gradients).sum(0) - scaled_nodes[0]
        return features, log_density, score

    def _compute_closed_forms(self, nodes: Points) -> tuple[PerFeature, Array, PerFeature]:
        """A linear function, a quadratic one and the Mahalanobis radius, with gradients and Laplacians."""
        precision = 1 / (1 + self.mixture.axis_variances)
        radius = jnp.sqrt(1 + (nodes**2 * precision[None]).sum(1))
        radial, quadratic = nodes * precision[None] / radius[:, None], dot(nodes, self.quadratic_form)
        zeros = jnp.zeros_like(radius)
        return (
            jnp.stack([(nodes * self.shift[None]).sum(1), (quadratic * nodes).sum(1) / 2, radius]),
            jnp.stack([jnp.broadcast_to(self.shift, nodes.shape), quadratic, radial]),
            jnp.stack(
                [zeros, zeros + self.quadratic_form.trace(), (precision.sum() - length(radial) ** 2) / radius]
            ),
        )


class ControlVariate(NamedTuple):
    """u = linear · φ + φ[DENSITY_INDEX] · (modulated · φ), for the features φ."""

    linear: Float[Array, "features"]
    modulated: Float[Array, "features"]

    @classmethod
    def fit(cls, features: Features, weights: PerNode) -> "ControlVariate":
        """Minimize the weighted mean of (r + L u)²."""
        basis = _compute_basis(features)
        basis_norms = length(basis * jnp.sqrt(weights)[None])
        basis = basis / basis_norms[:, None]
        normal_matrix = dot(basis * weights[None], basis.T) + RIDGE * jnp.eye(len(basis), dtype=basis.dtype)
        coefficients = -jnp.linalg.solve(normal_matrix, dot(basis, weights * features.ratio)) / basis_norms
        return cls(*jnp.split(coefficients, 2))

    def compute_terms(self, features: Features) -> tuple[PerNode, Float[Array, "inputs nodes"]]:
        """r + L u, and the product of ∇u with the gradient of each feature and each coordinate."""
        residual = features.ratio + dot(jnp.concatenate(self), _compute_basis(features))
        partials = self.linear[:, None] + self.modulated[:, None] * features.values[DENSITY_INDEX][None]
        partials = partials.at[DENSITY_INDEX].add(dot(self.modulated, features.values))
        return residual, combine_rows(
            jnp.concatenate([features.gram, features.leading_gradients], 1), partials
        )


def combine_rows(rows: Float[Array, "rows k nodes"], factors: Float[Array, "rows nodes"]) -> Array:
    """Σ_j factors[j] · rows[j] at each node. Unrolled, it is many times faster on a CPU than a reduction."""
    return reduce(jnp.add, (row * factor[None] for row, factor in zip(rows, factors, strict=True)))


def _compute_basis(features: Features) -> Array:
    """L of each term of u, by the product rule."""
    values, generators = features.values, features.generators
    modulated = values[DENSITY_INDEX][None] * generators + values * generators[DENSITY_INDEX][None]
    return jnp.concatenate([generators, modulated + 2 * features.gram[DENSITY_INDEX]])
