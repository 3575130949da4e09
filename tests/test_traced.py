import jax
import jax.numpy as jnp
import pytest

from swdjax.traced import Traced


def build_offset_simulator(seed):
    offset = jnp.full(3, seed)
    return jax.jit(lambda x: x + offset)


def build_noise_simulator(seed):
    key = jax.random.key(seed)
    return jax.jit(lambda x: x + jax.random.normal(key, (3,)))


@pytest.mark.parametrize("build_simulator", [build_offset_simulator, build_noise_simulator])
def test_redefined_inner_function_is_not_taken_from_the_cache(build_simulator):
    simulators, trace_count = [], []

    def model(x):
        return simulators[-1](x)

    @jax.jit
    def evaluate(traced, x):
        trace_count.append(1)
        return traced(x)

    for seed in (1, 2, 2):
        simulators.append(build_simulator(seed))
        assert evaluate(Traced.of(model, 0.0), 0.0) == pytest.approx(model(0.0))
    assert len(trace_count) <= 2
