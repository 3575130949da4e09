"""These tests are small, so they trade the speed of compiled code for that of compiling it."""

import os

import jax
import pytest

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # a new process must round alike
jax.config.update("jax_debug_nans", True)


@pytest.fixture(autouse=True)
def modes(request):
    marked = request.node.get_closest_marker
    with jax.debug_nans(not marked("nans")), jax.enable_x64(jax.enable_x64.value and not marked("float32")):
        yield
