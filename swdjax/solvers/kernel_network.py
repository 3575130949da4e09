"""The kernel critic's network and its training, whose cost depends on neither the rows nor the dimension."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.loops import in_chunks
from swdjax.solvers.base import Scalar, dot
from swdjax.solvers.kernel_features import RATIO_INDEX, ControlVariate, Features, combine_rows
from swdjax.solvers.nodes import PerNode
from swdjax.solvers.training import minimize

PerInput = Float[Array, "inputs nodes"]

BATCH_SIZE = 256
LEARNING_RATE, WARMUP_STEPS = 0.02, 20
# The weight of slopes above 1. A lower one overestimates the distance, and a higher one needs more features.
PENALTY = 10.0
DAMPING_THRESHOLD = 3.0  # in standard deviations of an input


class Batch(NamedTuple):
    """All that the objective reads at some nodes."""

    inputs: PerInput  # the features, then the coordinates
    gram: Float[Array, "features features nodes"]
    leading_gradients: Float[Array, "features coordinates nodes"]
    weights: PerNode  # of the integral: 0 at nodes that only constrain the slope
    residual: PerNode  # r + L u
    products: PerInput  # of ∇u with the gradient of each input


class Preprocessor(NamedTuple):
    """From features to a `Batch` in which slopes, the ratio and the witness are of size about 1."""

    means: Float[Array, "features"]
    slopes: Float[Array, "features"]
    length_unit: Scalar
    ratio_unit: Scalar
    control_variate: ControlVariate

    @classmethod
    def fit(cls, features: Features, weights: PerNode) -> "Preprocessor":
        shares = weights / weights.sum()
        means = dot(features.values, shares)
        slopes = dot(shares, jnp.sqrt(jnp.diagonal(features.gram))) + 1e-12
        features = features.normalize(means, slopes)
        length_unit = dot(shares, jnp.abs(features.values[RATIO_INDEX])) * 1.5 + 1e-6
        ratio_unit = dot(shares, jnp.abs(features.ratio)) + 1e-12
        return cls(means, slopes, length_unit, ratio_unit, ControlVariate.fit(features, shares))

    def build_batch(self, features: Features, weights: PerNode) -> Batch:
        features = features.normalize(self.means, self.slopes)
        residual, products = self.control_variate.compute_terms(features)
        return Batch(
            inputs=jnp.concatenate([features.values, features.coordinates]) / self.length_unit,
            gram=features.gram,
            leading_gradients=features.leading_gradients,
            weights=weights,
            residual=residual / self.ratio_unit,
            products=products / (self.ratio_unit * self.length_unit),
        )


class Evaluation(NamedTuple):
    values: PerNode
    partials: PerInput
    excess: PerNode  # of the slope over 1
    objective: PerNode  # terms whose mean estimates E[r f]


class Parameters(NamedTuple):
    first_layer: Float[Array, "width inputs"]
    second_layer: Float[Array, "width width"]
    biases: Float[Array, "2 width 1"]
    output_layer: Float[Array, "inputs+1 width"]
    gains: Float[Array, "inputs 1"]


class Network(NamedTuple):
    """Two hidden layers that give an offset, and a gain for each input."""

    parameters: Parameters
    input_scales: Float[Array, "inputs 1"]

    def apply(self, inputs: PerInput) -> PerNode:
        parameters = self.parameters
        # Outliers have few training nodes. Damping large inputs keeps the slope bounded around them.
        scaled = self.input_scales * inputs
        damping = jax.lax.rsqrt(1 + (scaled / DAMPING_THRESHOLD) ** 2)
        inputs = inputs * jnp.sqrt(damping)
        hidden = jax.nn.silu(dot(parameters.first_layer, scaled * damping) + parameters.biases[0])
        hidden = jax.nn.silu(dot(parameters.second_layer, hidden) + parameters.biases[1])
        outputs = dot(parameters.output_layer, hidden)
        return outputs[-1] + ((parameters.gains + self.input_scales * outputs[:-1]) * inputs).sum(0)

    def evaluate(self, batch: Batch) -> Evaluation:
        values, pullback = jax.vjp(self.apply, batch.inputs)
        (partials,) = pullback(jnp.ones_like(values))
        # The squared slope is pᵀ G p. Written as (2p − q)ᵀ G q at a constant q = p, it has the same
        # derivative, and the backward pass does not read G.
        constant = jax.lax.stop_gradient(partials)
        in_features, in_coordinates = jnp.split(constant, [len(batch.gram)])
        feature_products = combine_rows(batch.gram, in_features)
        feature_products += combine_rows(batch.leading_gradients.swapaxes(0, 1), in_coordinates)
        coordinate_products = in_coordinates + combine_rows(batch.leading_gradients, in_features)
        products = jnp.concatenate([feature_products, coordinate_products])
        squared_slope = ((2 * partials - constant) * products).sum(0)
        excess = jnp.sqrt(jnp.maximum(squared_slope, 1)) - 1
        centered = values - (batch.weights * values).mean()
        objective = batch.weights * (batch.residual * centered + (batch.products * partials).sum(0))
        return Evaluation(values, partials, excess, objective)


def train_network(pool: Batch, width: int, step_count: int, key: PRNGKeyArray) -> Network:
    """Maximize E[r f] with a penalty on slopes above 1, cycling through the nodes of `pool`."""
    first_key, second_key = jax.random.split(key)
    input_count, dtype = len(pool.inputs), pool.inputs.dtype
    input_scales = jax.lax.rsqrt(jnp.maximum((pool.weights[None] * pool.inputs**2).mean(1, keepdims=True), 1))
    initial = Parameters(
        first_layer=jax.random.normal(first_key, (width, input_count), dtype) / input_count**0.5,
        second_layer=jax.random.normal(second_key, (width, width), dtype) / width**0.5,
        biases=jnp.zeros((2, width, 1), dtype),
        output_layer=jnp.zeros((input_count + 1, width), dtype),
        gains=jnp.zeros((input_count, 1), dtype).at[RATIO_INDEX].set(0.5),
    )
    batches = jax.tree.map(lambda a: jnp.moveaxis(in_chunks(jnp.moveaxis(a, -1, 0), BATCH_SIZE), 1, -1), pool)

    def compute_loss(parameters: Parameters, index: Array) -> Scalar:
        batch = jax.tree.map(lambda array: array[index % len(array)], batches)
        evaluation = Network(parameters, input_scales).evaluate(batch)
        return (PENALTY / 2 * evaluation.excess**2 - evaluation.objective).mean()

    def get_learning_rate(step: Array) -> Scalar:
        decay = jnp.minimum(1, 1.5 * (1 - step / step_count))
        return LEARNING_RATE * jnp.minimum((step + 1) / WARMUP_STEPS, decay)

    optimizer = optax.adam(get_learning_rate, b2=0.99)
    return Network(minimize(compute_loss, initial, optimizer, step_count), input_scales)
