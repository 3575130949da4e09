import jax
import jax.numpy as jnp
import pytest

from swdjax.loops import either


@pytest.mark.parametrize(
    ("flags", "taken"), [([True, True], {1}), ([False, False], {2}), ([True, False], {1, 2})]
)
def test_under_vmap_only_the_branches_that_a_member_takes_are_run(flags, taken):
    run = set()

    def branch(number):
        jax.debug.callback(lambda: run.add(number))
        return jnp.array(number)

    results = jax.jit(jax.vmap(lambda flag: either(flag, lambda: branch(1), lambda: branch(2))))(
        jnp.array(flags)
    )
    assert results.tolist() == [2 - flag for flag in flags]
    jax.effects_barrier()
    assert run == taken
