import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pytest import approx
from scipy import optimize
from toy_models import QUANTILES, START, exact, simulated

from swdjax import Measure, distance, fit
from swdjax.solvers import Cdf

KEY = jax.random.key(0)
LINE = Cdf(384)


@pytest.mark.parametrize("model", [exact, simulated])
@pytest.mark.parametrize(("mean", "scale"), [(3, 2), (3e6, 2e6), (3e-6, 2e-6), (1000, 1)])
def test_a_gaussian_is_recovered_in_any_units(model, mean, scale):
    start = {"mean": 0.0, "log_scale": np.log(scale / 2)}
    fitted = fit(KEY, model, start, mean + scale * QUANTILES, scale / 4)
    assert fitted.params["mean"] == approx(mean, abs=0.03 * scale)
    assert np.exp(fitted.params["log_scale"]) == approx(scale, rel=0.025)
    assert fitted.value < 0.04 * scale
    assert fitted.converged


def test_weights_can_be_fitted():
    def mixture(key, logit):
        return Measure(jnp.array([-3.0, 3]), jax.nn.sigmoid(jnp.array([logit, -logit])))

    fitted = fit(KEY, mixture, 0, np.repeat([-3, 3], [200, 50]), 0.5)
    assert jax.nn.sigmoid(fitted.params) == approx(0.8, abs=0.005)


def test_a_run_too_short_to_arrive_has_not_converged():
    assert not fit(KEY, exact, START, 50 + QUANTILES, 0.5, optimizer=optax.sgd(0.01), steps=20).converged


@pytest.mark.nans
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda key, params: jnp.full(4, jnp.nan), "the model's output holds NaN"),
        (lambda key, params: jnp.zeros((4, 2)), "the model's output has dimension 2"),
    ],
)
def test_a_bad_model_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        fit(KEY, model, START, QUANTILES, 0.5)


def test_a_run_that_swings_about_the_minimum_has_not_converged():
    def shifted(key, mean):
        return Measure(mean[None], scales=1.0)

    assert not fit(
        KEY, shifted, 0, 1 + QUANTILES, 0.5, optimizer=optax.sgd(50), steps=100, solver=LINE
    ).converged


def test_a_model_with_no_gradient_has_not_converged():
    def coin(key, p):
        return jax.random.bernoulli(key, p, (64,))

    assert not fit(KEY, coin, 0.2, QUANTILES > 0, 0.5, steps=20, solver=LINE).converged


def test_a_model_that_has_changed_is_traced_again():
    offset = np.zeros(1)

    def shifted(key, mean):
        return Measure(mean + offset, scales=1.0)

    for offset in np.array([[0.0], [2.0]]):
        assert fit(KEY, shifted, 0, 3 + QUANTILES, 0.5, solver=LINE).params == approx(3 - offset[0], abs=0.02)


def test_the_fit_is_the_minimum_of_the_distance():
    data = np.random.default_rng(0).exponential(size=250)
    fitted = fit(KEY, exact, START, data, 0.3)
    best = optimize.minimize(
        lambda p: float(distance(Measure([p[0]], scales=np.exp(p[1])), data, 0.3)),
        [1, -0.1],
        method="Nelder-Mead",
    )
    assert [fitted.params["mean"], fitted.params["log_scale"]] == approx(best.x, abs=0.01)
    assert fitted.value == approx(best.fun, rel=0.002)


def test_far_outliers_do_not_move_the_fit():
    fitted = fit(KEY, exact, START, np.concatenate([3 + 2 * QUANTILES, [-1e7, 1e7]]), 0.5)
    assert fitted.params["mean"] == approx(3, abs=0.02)
    assert np.exp(fitted.params["log_scale"]) == approx(2, rel=0.03)


def test_a_bound_holds_one_parameter_and_leaves_the_other_free():
    fitted = fit(KEY, exact, START, 3 + 2 * QUANTILES, 0.5, bounds=(None, {"log_scale": 0.25}))
    assert fitted.params["log_scale"] == approx(0.25, abs=1e-4)
    assert fitted.params["mean"] == approx(3, abs=0.01)
    assert fitted.converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (1, 0)}, "lower end above"),
        ({"bounds": (0, 1, 2)}, "must be a pair"),
        ({"bounds": ({"mena": 0}, None)}, "shaped like params"),
        ({"bounds": ({"mean": [0, 0]}, None)}, "shaped like params"),
        ({"minibatch": 0}, "minibatch must be"),
        ({"stop_after": -1}, "stop_after must be"),
        ({"sigma": optax.linear_schedule(1, -1, 100)}, "schedule must not be negative"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(KEY, exact, START, QUANTILES, **{"sigma": 0.5} | options)


@pytest.mark.nans
def test_a_run_that_diverges_says_so_and_keeps_finite_parameters():
    with pytest.warns(RuntimeWarning, match="diverged"):
        fitted = fit(KEY, exact, START, 3 + QUANTILES, 0.5, optimizer=optax.scale(1e38), steps=50)
    assert fitted.diverged and not fitted.converged
    assert np.isfinite(list(fitted.params.values())).all()


def test_a_log_scale_may_start_far_from_the_units_of_the_data():
    fitted = fit(KEY, exact, START, 1e-4 * (3 + QUANTILES), 0.3e-4)
    assert np.exp(fitted.params["log_scale"]) == approx(1e-4, rel=0.025)


def test_an_optimiser_with_a_line_search_is_refused():
    with pytest.raises(TypeError, match="no line search"):
        fit(KEY, exact, START, QUANTILES, 0.5, optimizer=optax.lbfgs())
