"""The one training loop, for fits, refits and GANs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from swdjax.arrays import Columns
from swdjax.estimation.extent import Extent
from swdjax.estimation.loss import tracked
from swdjax.estimation.pace import RATE, Pace, default_update
from swdjax.estimation.parameters import Box, Flat, Params, flat, shaped
from swdjax.estimation.tally import EARLY, Outcome, Tally
from swdjax.estimation.tracker import Cloud, Clouds, Tracker
from swdjax.measure import aligned, checked
from swdjax.problem import offsets
from swdjax.solvers.base import Scalar
from swdjax.traced import Traced

OUTPUT = "the model's output"


class Progress(NamedTuple):
    """All that changes in a run. Users store it, so a change to its layout needs a migration."""

    step: Int[Array, ""]
    params: Params
    accepted: Flat  # the last at which the model was valid
    optimizer: optax.OptState
    memory: Any
    pace: Pace
    tally: Tally
    losses: Float[Array, "steps"]


class Descent(struct.PyTreeNode):
    """All that stays the same in a run."""

    model: Traced
    data: Cloud
    origin: Float[Array, "2 d"]
    valid: Bool[Array, ""]
    sigmas: Float[Array, "steps"]
    box: Box
    random: bool = struct.field(pytree_node=False)  # whether the model depends on its key
    tracker: Tracker = struct.field(pytree_node=False)
    columns: Columns = struct.field(pytree_node=False)
    optimizer: optax.GradientTransformation | None = struct.field(pytree_node=False)
    minibatch: int | None = struct.field(pytree_node=False)

    @property
    def steps(self) -> int:
        return self.sigmas.shape[-1]

    def output(self, key: PRNGKeyArray, params: Params) -> tuple[Cloud, Bool[Array, ""]]:
        """The model about the data's origin, with the data's order of columns, and whether it is valid."""
        measure, valid = checked(self.model(key, params), OUTPUT)
        measure = aligned(measure, OUTPUT, self.columns, self.origin.shape[1], "data")
        points = offsets(measure.points, self.origin)
        points = jnp.where(jnp.isfinite(points), points, 0)  # padding, unless `valid` says otherwise
        cloud = Cloud(*(jnp.asarray(a, self.origin.dtype) for a in (points, measure.weights, measure.scales)))
        return cloud, jnp.asarray(valid)

    def pooled_output(self, key: PRNGKeyArray, params: Params, rows: int) -> Cloud:
        """The model's exact output, or as many of its batches as have `rows` rows. NaN if one is invalid."""
        batch = len(jax.eval_shape(self.output, key, params)[0].points)
        keys = jax.random.split(key, -(-rows // batch) if self.random else 1)
        (points, weights, scales), valid = jax.lax.map(lambda key: self.output(key, params), keys)
        weights = jnp.where(valid.all(), weights / len(keys), jnp.nan)
        return Cloud(jnp.concatenate(points), weights.ravel(), scales.ravel())

    @jax.jit
    def start(self, key: PRNGKeyArray, params: Params) -> Progress:
        model_key, data_key, tracker_key = jax.random.split(jax.random.fold_in(key, self.steps), 3)
        values = flat(params)
        data = self._batch(data_key, jnp.cumsum(self.data.weights))
        clouds = Clouds(self.output(model_key, params)[0], data, self.sigmas[0])
        return Progress(
            step=jnp.array(0, jnp.int32),
            params=params,
            accepted=values,
            optimizer=self.optimizer.init(params) if self.optimizer else jnp.zeros_like(values),
            memory=self.tracker.start(tracker_key, clouds),
            pace=Pace.start(values, self.sigmas[0]),
            tally=Tally.start(values, self.sigmas[0]),
            losses=jnp.zeros_like(self.sigmas),
        )

    @jax.jit
    def run(self, key: PRNGKeyArray, now: Progress, count: int) -> Progress:
        """`count` more steps, or as many as are left."""
        extent, totals = Extent.of(self.data, self.sigmas[-1]), jnp.cumsum(self.data.weights)
        stop = jnp.minimum(now.step + count, self.steps)
        return jax.lax.while_loop(
            lambda now: now.step < stop,
            lambda now: self._step(jax.random.fold_in(key, now.step), now, extent, totals),
            now,
        )

    @jax.jit
    def outcome(self, end: Progress) -> Outcome:
        spread = Extent.of(self.data, self.sigmas[-1]).spread
        return end.tally.outcome(end.accepted, end.losses, end.step, end.pace, self.box, spread)

    def _batch(self, key: PRNGKeyArray, totals: Array) -> Cloud:
        if self.minibatch is None:
            return self.data
        shares = 1 - jax.random.uniform(key, (self.minibatch,), totals.dtype)
        return self.data.at(jnp.searchsorted(totals, shares * totals[-1]))

    def _step(self, key: PRNGKeyArray, now: Progress, extent: Extent, totals: Array) -> Progress:
        model_key, data_key, loss_key, probe_key = jax.random.split(key, 4)
        sample, pull_back, valid = jax.vjp(
            lambda params: self.output(model_key, params), now.params, has_aux=True
        )

        def loss(sample: Cloud) -> tuple[Scalar, Any]:
            clouds = Clouds(sample, self._batch(data_key, totals), self.sigmas[now.step])
            return tracked(loss_key, self.tracker, now.memory, clouds, valid & self.valid)

        (value, memory), slopes = jax.value_and_grad(loss, has_aux=True)(sample)
        (gradient,), values = pull_back(slopes), flat(now.params)
        probed = jax.vmap(lambda key: flat(pull_back(extent.probe(key, sample))))(
            jax.random.split(probe_key, now.pace.probes)
        )
        pace = now.pace.after(now.step, values, self.box.room(values), probed, extent.reach(sample), value)
        relative = pace.relative(flat(gradient))
        if self.optimizer:
            rule = optax.with_extra_args_support(self.optimizer)
            updates, moments = rule.update(gradient, now.optimizer, now.params, value=value)
            moved = values + flat(updates)
        else:
            updates, moments = default_update(relative, now.optimizer, now.step, self.steps, self.random)
            moved = values + pace.scaled(updates)
        # Early steps stay off the bounds, where a slope may vanish for good, as that of a scale does at 0.
        moved = self.box.clip(moved, jnp.where(now.step < self.steps // 2, RATE * pace.sizes(), 0))

        # A step out of the model's domain, as to a negative scale, is halved until it is back inside.
        valid = jnp.isfinite(value) & jnp.isfinite(values + flat(gradient) + pace.sensitivities()).all()
        halved = jnp.where(jnp.isfinite(values), values / 2 + now.accepted / 2, now.accepted)
        moved, accepted, moments, pace = optax.tree.where(
            valid, (moved, values, moments, pace), (halved, now.accepted, now.optimizer, now.pace)
        )
        late = valid & (now.step >= int(EARLY * self.steps))
        tally = optax.tree.where(late, now.tally.after(values, relative, value, pace), now.tally)
        losses = now.losses.at[now.step].set(jnp.where(valid, value, jnp.nan))
        return Progress(
            now.step + 1, shaped(moved, now.params), accepted, moments, memory, pace, tally, losses
        )
