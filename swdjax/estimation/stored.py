"""A fit's state as users keep it, and the checks that it belongs to the run that resumes it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from jaxtyping import Array, Float, Int, PRNGKeyArray

from swdjax.arrays import known, require
from swdjax.estimation.descent import Descent, Progress
from swdjax.estimation.extent import Extent
from swdjax.estimation.parameters import Params
from swdjax.solvers.base import Scalar, dot

FORMAT = 1
SAME = "resume with the model, data, sigma and options that made it"


class Digest(NamedTuple):
    """What tells one run's data and σ from another's. Its features are bounded, so outliers hide nothing."""

    centre: Float[Array, "d"]
    spread: Scalar
    features: Float[Array, "2 d"]
    sigmas: Float[Array, "2"]

    @classmethod
    def of(cls, descent: Descent, centre: Array, spread: Scalar) -> "Digest":
        points, weights, scales = descent.data
        offsets = (points - centre[None]) / spread
        features = jnp.tanh(jnp.stack([offsets, jnp.abs(offsets) + scales[:, None] / spread]))
        return cls(centre, spread, dot(weights, features), descent.sigmas[np.array([0, -1])])


class FitState(NamedTuple):
    """Where a run of `fit` stands. Pass it back as `state=`, or store it with `flax.serialization`.

    Examples:
        >>> import swdjax
        >>> key, model = jax.random.key(0), swdjax.models.Gaussian(isotropic=True)
        >>> data = 3 + jax.random.normal(key, (400,))
        >>> half = swdjax.fit(key, model, model.init(key, data), data, 0.5, stop_after=500)
        >>> state = serialization.msgpack_restore(serialization.to_bytes(half.state))
        >>> swdjax.fit(key, model, model.init(key, data), data, 0.5, state=state).state
        FitState(step=1000)
    """

    format: Int[Array, ""]
    origin: Float[Array, "2 d"]
    digest: Digest
    progress: dict[str, Array]  # the leaves by their paths, because Flax stores only some kinds of pytree

    @classmethod
    def of(cls, descent: Descent, progress: Progress) -> "FitState":
        centre, spread, *_ = Extent.of(descent.data, descent.sigmas[-1])
        digest = Digest.of(descent, centre, spread)
        return cls(jnp.array(FORMAT, jnp.int32), descent.origin, digest, _by_path(progress))

    def __repr__(self) -> str:
        return f"FitState(step={self.progress['step']})"


def resumed(state: Any, descent: Descent, key: PRNGKeyArray, params: Params) -> tuple[Descent, Progress]:
    """The run about the state's own origin, and its progress. `state` may be a dictionary from storage."""
    stored = serialization.to_state_dict(state)
    if not isinstance(stored, dict) or "format" not in stored:
        raise TypeError(
            f"state must be a fit's .state, or msgpack_restore of its bytes; got {type(state).__name__}"
        )
    require(known(stored["format"]) == FORMAT, "state was stored by a newer swdjax: upgrade to open it")
    template = jax.eval_shape(descent.start, key, params)
    wanted, found = _by_path(template), stored["progress"]
    shapes = [{(path, np.shape(leaf)) for path, leaf in leaves.items()} for leaves in (wanted, found)]
    if differences := sorted(path for path, _ in shapes[0] ^ shapes[1]):
        cause = "its number of steps" if "losses" in differences else differences[0]
        raise ValueError(f"state is from another run, and differs in {cause}: {SAME}")
    leaves = [jnp.asarray(found[path], like.dtype) for path, like in wanted.items()]
    descent, same = _about(descent, stored["origin"], Digest(**stored["digest"]))
    require(same, f"state is from a run on other data or another sigma: {SAME}")
    return descent, jax.tree.unflatten(jax.tree.structure(template), leaves)


def _by_path(progress: Progress) -> dict[str, Any]:
    return {jax.tree_util.keystr(path)[1:]: leaf for path, leaf in jax.tree.leaves_with_path(progress)}


@jax.jit
def _about(descent: Descent, origin: Array, stored: Digest) -> tuple[Descent, Array]:
    origin = origin.astype(descent.origin.dtype)
    points = descent.data.points + (descent.origin - origin).sum(0, keepdims=True)
    descent = descent.replace(data=descent.data._replace(points=points), origin=origin)
    own = Digest.of(descent, stored.centre, stored.spread)
    same = jnp.allclose(own.features, stored.features, 0, 1e-4) & jnp.allclose(
        own.sigmas, stored.sigmas, 1e-5, 0
    )
    return descent.replace(valid=descent.valid & same), same
