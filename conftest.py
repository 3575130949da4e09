"""Settings for the tests, the studies and the examples in docstrings."""

import gc
from pathlib import Path

import jax
import jax.extend
import matplotlib.pyplot as plt
import pytest

jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parent / ".cache" / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
jax.config.update("jax_numpy_rank_promotion", "raise")
plt.switch_backend("agg")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    """Each holds up to thousands of memory maps, and Linux ends a process that asks for over 65,530."""
    yield
    plt.close("all")
    small = jax.config.read("jax_disable_most_optimizations")
    if not small or len(jax.extend.backend.get_backend().live_executables()) > 600:
        jax.clear_caches()
        gc.collect()
