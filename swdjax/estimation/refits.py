"""The bootstrap of a fit: refits to resamples for its parameters, and to the model's own draws for a test."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import ndtri
from jax.sharding import Mesh
from jaxtyping import Array, Bool, PRNGKeyArray

from swdjax.arrays import known, require
from swdjax.estimation.descent import Descent
from swdjax.estimation.fit import Fit, Model, finished, posed
from swdjax.estimation.parameters import Box, Params, flat, shaped
from swdjax.estimation.tally import Outcome
from swdjax.estimation.tracker import Cloud
from swdjax.inference.hypotheses import pvalue_of, rank_of_first
from swdjax.inference.observations import (
    check_resampling,
    checked_one_level,
    convert_to_threefry,
    counts,
    observations,
)
from swdjax.loops import map_chunks
from swdjax.measure import Measure, Sample, checked
from swdjax.replicates import Numbers
from swdjax.results import result
from swdjax.runner import Runner, check_batch, default_batch
from swdjax.solvers.base import Scalar, Solver

SHORTER, FEWEST_STEPS = 4, 250  # a refit starts near its end, so it takes a share of the steps
POOL_PER_ROW, LEAST_POOL = 16, 16384  # draws that stand for a fitted model. They add 3% to the test's noise
AT_A_TIME = 2**18  # numbers held by the refits that run together: keeps them in cache
PER_ROW = 512  # numbers that a step holds for each row of the model's output
MOST_UNCONVERGED = 0.1


@result
class BootstrapFit:
    """A fit with its uncertainty. The first four fields are shaped like the start.

    Attributes:
        params: the fit to the data.
        standard_error: the standard deviation of the refits.
        low: the lower end of each parameter's interval.
        high: the upper end.
        distribution: the refits, along a leading axis; NaN where one diverged.
        pvalue: of the hypothesis that the data come from some member of the model's family.
        converged: whether the fit and nine in ten refits converged, and none diverged.

    Examples:
        >>> import swdjax
        >>> key, model = jax.random.key(0), swdjax.models.Gaussian(isotropic=True)
        >>> data = 3 + jax.random.normal(key, (400,))
        >>> found = bootstrap_fit(key, model, model.init(key, data), data, 0.5, n_resamples=39)
        >>> found.distribution["mean"].shape, found.standard_error["mean"].shape
        ((39, 1), (1,))
    """

    params: Params
    standard_error: Params
    low: Params
    high: Params
    distribution: Params
    pvalue: Scalar
    converged: Bool[Array, ""]
    _fit: Fit

    @property
    def value(self) -> Scalar:
        """The distance from the fitted model to the data. It is solved when it is first read."""
        return self._fit.value

    @property
    def error(self) -> Scalar:
        """The solver's error in `value`."""
        return self._fit.error


def bootstrap_fit(
    key: PRNGKeyArray,
    model: Model,
    params: Params,
    data: Sample,
    sigma: Any,
    *,
    n_resamples: int = 199,
    confidence_level: Any = 0.95,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    bounds: tuple[Params, Params] | None = None,
    minibatch: int | None = None,
    solver: Solver | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> BootstrapFit:
    """`fit`, with standard errors and intervals for the parameters, and a test of the model's family.

    Args:
        key: for the fit, which is that of `fit` with the same key, and for the refits.
        model, params, sigma, optimizer, steps, bounds, minibatch, solver: as for `fit`.
        data: independent observations. Rows of weight 0 are padding; other unequal weights are refused.
        n_resamples: the number of refits to resamples. As many again go to the test.
        confidence_level: of each parameter's own interval.
        batch_size, mesh, progress: as for `bootstrap`.

    Examples:
        >>> import swdjax
        >>> key, model = jax.random.key(0), swdjax.models.Gaussian(isotropic=True)
        >>> data = 3 + jax.random.normal(key, (400,))
        >>> found = bootstrap_fit(key, model, model.init(key, data), data, 0.5, n_resamples=39)
        >>> bool(found.low["mean"][0] < data.mean() < found.high["mean"][0])
        True
    """
    check_resampling(key, n_resamples)
    if n_resamples < 2:
        raise ValueError("n_resamples must be 2 or more, for a standard error")
    runner, (level, valid) = Runner(batch_size, mesh, progress), checked_one_level(confidence_level)
    data, equal = observations(checked(data, "data")[0], "data")
    points = require(~known(data.scales).any(), "data must be points, with no scales of their own")
    descent, params = posed(key, model, params, data, sigma, optimizer, steps, bounds, minibatch, solver)
    descent = descent.replace(valid=descent.valid & valid & equal & points)
    fitted = finished(key, descent, descent.start(key, params), descent.steps, progress)

    # An optimiser of the user's may have a schedule for the whole run.
    steps = descent.steps if optimizer else min(descent.steps, max(FEWEST_STEPS, descent.steps // SHORTER))
    descent = descent.replace(sigmas=jnp.full(steps, descent.sigmas[-1]))
    refit_key = jax.random.fold_in(convert_to_threefry(key), 2**31 - 1)
    refits = runner.map(_refits, (descent, refit_key, fitted.params), range(2 * n_resamples + 1))
    error, low, high, distribution, rank, converged = _summary(fitted, Outcome(*refits), descent.box, level)
    pvalue = pvalue_of(rank, n_resamples)
    return BootstrapFit(fitted.params, error, low, high, distribution, pvalue, converged, fitted)


def _refits(
    descent: Descent, key: PRNGKeyArray, params: Params, numbers: Numbers, batch_size: int | None
) -> Outcome:
    """Number 0 is the data themselves, odd ones are resamples, and even ones are the model's draws."""
    pool_key, key = jax.random.split(key)
    live = descent.data.weights > 0
    data = Cloud(*(rows[jnp.argsort(~live)] for rows in descent.data))
    law = Measure(*descent.pooled_output(pool_key, params, max(POOL_PER_ROW * len(live), LEAST_POOL)))

    def refit(number: Array) -> Outcome:
        draw_key, run_key = jax.random.split(jax.random.fold_in(key, number))
        is_resample = number % 2 == 1
        points = jnp.where(is_resample | (number == 0), data.points, law.sample(draw_key, len(live)))
        weights = data.weights * jnp.where(is_resample, counts(draw_key[None], data.weights)[0], 1)
        own = descent.replace(
            data=Cloud(points, weights, data.scales), valid=descent.valid & jnp.isfinite(points).all()
        )
        return own.outcome(own.run(run_key, own.start(run_key, params), own.steps))

    size = sum(leaf.size for leaf in jax.tree.leaves((data, jax.eval_shape(descent.start, key, params))))
    size += PER_ROW * len(jax.eval_shape(descent.output, key, params)[0].points)
    check_batch(batch_size, len(numbers), 4 * size)
    size = batch_size or default_batch(min(64, AT_A_TIME // size), 4 * size)
    return map_chunks(jax.vmap(refit), numbers, size) if size > 1 else jax.lax.map(refit, numbers)


@jax.jit
def _summary(fitted: Fit, refits: Outcome, box: Box, level: Scalar) -> tuple[Any, ...]:
    centre, lost = flat(fitted.params), refits.diverged | fitted.diverged
    values = jnp.where(lost[:, None], jnp.nan, refits.params)[1::2]
    error = jnp.std(values, 0, ddof=1)
    tail = ((1 - level) / 2).astype(centre.dtype)
    # The normal law is steadier with few refits, and their percentiles follow skew and bounds.
    low = jnp.minimum(centre + ndtri(tail) * error, jnp.quantile(values, tail, 0))
    high = jnp.maximum(centre - ndtri(tail) * error, jnp.quantile(values, 1 - tail, 0))
    trees = [shaped(figure, fitted.params) for figure in (error, box.clip(low), box.clip(high))]
    distribution = jax.vmap(lambda row: shaped(row, fitted.params))(values)
    converged = fitted.converged & ((~refits.converged).mean() <= MOST_UNCONVERGED) & ~lost.any()
    return *trees, distribution, rank_of_first(jnp.where(lost, jnp.nan, refits.loss)[::2]), converged
