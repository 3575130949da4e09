"""The one loop over numbered replicates: across the devices of a mesh, and in blocks for a progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array
from tqdm.auto import tqdm

from swdjax.arrays import check_count, is_traced
from swdjax.loops import is_accelerated

BLOCKS, LEAST_BLOCK = 20, 128  # steps of the bar, and replicates a device in each: every block prepares anew
MOST_NUMBERS = 2**32  # that one batch may hold at a time: 16 GiB in float32
FULL_BATCH = 2**28  # numbers that a default batch holds on an accelerator


def check_batch(batch_size: int | None, count: int, numbers_each: int) -> None:
    size = min(batch_size or 1, count)
    if size > 1 and size * numbers_each > MOST_NUMBERS:
        raise ValueError(
            f"a batch of {size:,} would hold about {size * numbers_each:,} numbers, and the limit is "
            f"{MOST_NUMBERS:,}: leave batch_size out, or lower it to {max(MOST_NUMBERS // numbers_each, 1):,}"
        )


def default_batch(in_cache: int, numbers_each: int) -> int:
    """As many as a CPU keeps in cache, or enough to fill an accelerator."""
    return max(1, in_cache, FULL_BATCH // numbers_each if is_accelerated() else 0)


@contextmanager
def track_stages(enabled: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows the name of the running stage, with the time so far."""
    if not enabled:
        yield lambda name: None
        return
    with tqdm(bar_format="solve, stage {n}: {desc} [{elapsed}]") as bar:

        def report_stage(name: str) -> None:
            bar.n += 1
            bar.set_description_str(name)

        yield report_stage


@dataclass(frozen=True)
class Runner:
    """How the work is laid out. None of it changes a result by more than rounding."""

    batch_size: int | None = None
    mesh: Mesh | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            check_count(self.batch_size, "batch_size")
        if self.mesh is not None and not isinstance(self.mesh, Mesh):
            raise TypeError(f"mesh must be a jax.sharding.Mesh, as from jax.make_mesh; got {self.mesh!r}")

    def map[T](self, work: Callable[..., T], args: tuple, numbers: range) -> T:
        """`work(*args, numbers, batch_size)`, which must be hashable and treat each number alone."""
        mesh = self.mesh
        if mesh is not None and jax.sharding.get_abstract_mesh().empty:
            mesh = Mesh(
                mesh.devices, mesh.axis_names
            )  # automatic axes keep the mesh out of the results' types
        run = partial(_block, work, batch_size=self.batch_size, mesh=mesh)
        if is_traced(args, jnp.zeros(())):
            return run(args, numbers.start, count=len(numbers))
        if mesh is not None:
            args = jax.device_get(args)  # they may be bound to one device
        size = len(numbers)
        if self.progress:
            size = min(size, max(-(-size // BLOCKS), LEAST_BLOCK * (1 if mesh is None else mesh.size)))
        blocks = []
        with self.bar(len(numbers), "replicates") as bar:
            for start in numbers[::size]:
                # On the host the results belong to no mesh, so what follows runs once in each process.
                blocks.append(jax.device_get(run(args, start, count=size)))
                bar.update(min(size, numbers.stop - start))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(numbers)], *blocks)

    def bar(self, total: int, label: str) -> tqdm:
        return tqdm(total=total, desc=label, disable=not self.progress)


@partial(jax.jit, static_argnames=("work", "count", "batch_size", "mesh"))
def _block[T](
    work: Callable[..., T], args: tuple, start: int, count: int, batch_size: int | None, mesh: Mesh | None
) -> T:
    def share(args: tuple, start: Array) -> T:
        if mesh is None:
            return work(*args, start + jnp.arange(count), batch_size)
        size = -(-count // mesh.size)
        own = work(*args, start + size * jax.lax.axis_index(mesh.axis_names) + jnp.arange(size), batch_size)
        return jax.tree.map(lambda rows: jax.lax.all_gather(rows, mesh.axis_names, tiled=True)[:count], own)

    run: Any = share
    if mesh is not None:
        run = jax.shard_map(
            share, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec(), check_vma=False
        )
    # Replicates are a batch already, so `vmap` takes data sets in turn and its memory does not grow.
    return jax.custom_batching.sequential_vmap(run)(args, start)
