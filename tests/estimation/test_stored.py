"""The files in `stored/` hold runs that were stopped after 100 steps. They must never be made again."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization
from pytest import approx

from swdjax import fit
from swdjax.models import Generator
from swdjax.solvers import Critic, Flow

RUNS = {
    "line": (1, {}),
    "plane": (2, {"solver": Flow((16, 16)), "minibatch": 64}),
    "critic": (
        4,
        {"solver": Critic(8), "optimizer": optax.adam(optax.cosine_decay_schedule(0.03, 400), 0.0)},
    ),
}


def model(key, params):
    return params["mean"][None] + params["scale"] * jax.random.normal(key, (32, len(params["mean"])))


def run(name, shift=0, **options):
    d, own = RUNS[name]
    data = shift + 2 + np.random.RandomState(0).standard_normal((300, d))
    start = {"mean": jnp.zeros(d), "scale": 2.0}
    return fit(jax.random.key(0), model, start, data, **{"sigma": 0.7, "steps": 400} | own | options)


def stored(name):
    return serialization.msgpack_restore(
        (Path(__file__).parent / "stored" / f"1_{name}.msgpack").read_bytes()
    )


def test_a_run_resumed_in_a_new_process_equals_one_run(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(serialization.to_bytes(run("critic", stop_after=150).state))
    subprocess.run([sys.executable, __file__, path], check=True)
    assert path.read_bytes() == serialization.to_bytes(run("critic").state)


@pytest.mark.parametrize("name", RUNS)
def test_stops_change_nothing(name):
    first = run(name, stop_after=120)
    assert not first.converged and np.isnan(first.losses[120:]).all()
    restored = serialization.from_bytes(first.state, serialization.to_bytes(first.state))
    last = run(name, state=run(name, state=restored, stop_after=200).state, progress=True)
    np.testing.assert_array_equal(last.losses, run(name).losses)
    np.testing.assert_array_equal(last.params["mean"], run(name).params["mean"])


@pytest.mark.nans
@pytest.mark.parametrize("name", RUNS)
def test_a_state_of_format_1_opens_and_finishes(name):
    state = stored(name)
    fitted = run(name, state=state)
    np.testing.assert_array_equal(fitted.losses[:100], state["progress"]["losses"][:100])
    assert fitted.params["mean"] == approx(2, abs=0.2)
    assert fitted.params["scale"] == approx(1, abs=0.1)


@pytest.mark.nans
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 500}, "its number of steps"),
        ({"sigma": 0.8}, "other data or another sigma"),
        ({"shift": 0.1}, "other data or another sigma"),
        ({"optimizer": optax.sgd(0.1)}, "differs in optimizer"),
    ],
)
def test_the_state_of_another_run_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run("line", state=stored("line"), **options)


def test_outliers_do_not_hide_a_change_of_data():
    data, start = np.r_[np.linspace(-1, 1, 298), -1e7, 1e7][:, None], {"mean": jnp.zeros(1), "scale": 2.0}
    call = partial(fit, jax.random.key(0), model, start, sigma=0.7, steps=400)
    with pytest.raises(ValueError, match="other data"):
        call(data + 1, state=call(data, stop_after=1).state)


def test_the_defaults_have_the_layout_of_format_1():
    """Users' files hold these shapes, so a retuned grid or network needs a migration."""

    def state(data):
        generator, key = Generator(), jax.random.key(0)
        return fit(key, generator, generator.init(key, data), data, 1.0, steps=1000).state.progress

    layouts = [jax.eval_shape(state, jnp.zeros((10, d))) for d in (1, 2, 3, 4, 40)]
    sizes = [(len(leaves), sum(leaf.size for leaf in leaves.values())) for leaves in layouts]
    assert sizes == [(39, 1267921), (55, 1300538), (59, 1393928), (48, 1284294), (47, 1420406)]


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="newer swdjax"):
        run("line", state=stored("line") | {"format": np.array(2)})


if __name__ == "__main__":
    file = Path(sys.argv[1])
    resumed = run("critic", state=serialization.msgpack_restore(file.read_bytes()))
    file.write_bytes(serialization.to_bytes(resumed.state))
