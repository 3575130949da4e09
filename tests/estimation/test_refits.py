import jax
import numpy as np
import pytest
from oracles import normal
from pytest import approx

from swdjax import Measure, bootstrap_fit

KEY = jax.random.key(0)


def gaussian(key, params):
    return Measure(params["mean"][None], scales=params["scale"])


def run(data, **options):
    return bootstrap_fit(KEY, gaussian, {"mean": 0.0, "scale": 2.0}, data, 1.0, **options)


def test_the_standard_errors_are_near_those_of_maximum_likelihood():
    data = 3 + normal(0, 400)
    found = run(data)
    assert found.standard_error["mean"] == approx(data.std() / 400**0.5, rel=0.15)
    assert found.standard_error["scale"] == approx(data.std() / 800**0.5, rel=0.15)
    assert found.distribution["mean"].shape == (199,)
    assert found.high["mean"] - found.low["mean"] == approx(
        3.92 * float(found.standard_error["mean"]), rel=0.1
    )
    assert found.converged


def test_an_interval_stays_within_the_bounds():
    found = run(normal(0, 400), bounds=({"scale": 1.05}, None))
    assert found.low["scale"] == approx(1.05)
    assert found.distribution["scale"].min() >= np.float32(1.05)


@pytest.mark.nans
def test_padding_rows_change_nothing():
    data = normal(0, 400)
    padded = Measure(np.insert(data, [0, 7, 7], np.nan), np.insert(np.ones(400), [0, 7, 7], 0))
    assert run(padded).distribution["mean"] == approx(np.array(run(data).distribution["mean"]), abs=1e-5)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Measure([0, 1, 2], [1, 2, 1]), {}, "unequal"),
        (Measure([0, 1, 2], scales=1), {}, "no scales"),
        ([0, 1, np.nan], {}, "data holds NaN"),
        ([0, 1, 2], {"n_resamples": 1}, "2 or more"),
        ([0, 1, 2], {"confidence_level": 95}, "between 0 and 1"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        run(data, **options)
