# %% [markdown]
# # Your own training loop, and the SWD GAN
#
# Two generators learn data that scikit-learn ships: the petals of Fisher's irises, and the handwritten digits
# of Alpaydin and Kaynak.

# %%
import os

import flax.linen as nn
import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import load_digits, load_iris

import swdjax

QUICK = "SWDJAX_QUICK" in os.environ
key = jax.random.key(0)

# %% [markdown]
# ## `loss` in a jitted Flax and Optax loop
#
# `loss` carries a state, like an optimiser. Its witness lags a little, so Adam gets little momentum and a
# rate that decays.

# %%
petals, sigma, steps = swdjax.standardize(load_iris().data[:, 2:])[0], 0.1, 300 if QUICK else 3000
network = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(64), nn.relu, nn.Dense(2)])
optimizer = optax.adam(optax.cosine_decay_schedule(0.003, steps), b1=0.5)


def generate(key, params, n=256):
    return network.apply(params, jax.random.normal(key, (n, 4)))


@jax.jit
def step(key, params, moments, state):
    noise_key, loss_key = jax.random.split(key)

    def objective(params):
        return swdjax.loss(loss_key, state, generate(noise_key, params), swdjax.Measure(petals), sigma)

    gradient, state = jax.grad(objective, has_aux=True)(params)
    updates, moments = optimizer.update(gradient, moments)
    return optax.apply_updates(params, updates), moments, state


start = network.init(key, np.zeros((1, 4)))
carry = (
    start,
    optimizer.init(start),
    swdjax.init_state(key, generate(key, start), swdjax.Measure(petals), sigma),
)
for step_key in jax.random.split(key, steps):
    carry = step(step_key, *carry)

before, after = (generate(key, params, 1000) for params in (start, carry[0]))
untrained, solution = swdjax.distance(before, petals, sigma), swdjax.solve(after, petals, sigma)
print(f"distance to the petals: {untrained:.3f} before, {solution.value:.3f} after")
swdjax.plot.witness(solution, after, petals, labels=["generated", "petals"])
plt.show()

# %% [markdown]
# ## The SWD GAN
#
# `fit` is that loop, with a tuned optimiser. Above three dimensions its witness is a critic network.

# %%
digits, held_out = np.split(np.random.default_rng(0).permutation(load_digits().data), [1297])
generator = swdjax.models.Generator()
start = generator.init(key, digits)
fitted = swdjax.fit(key, generator, start, digits, 2.0, steps=300 if QUICK else 6000)
samples = {
    "before": generator(key, start, 500),
    "after": generator(key, fitted.params, 500),
    "real": digits[:500],
}

figure, axes = plt.subplots(3, figsize=(9, 3), layout="constrained")
distances = {name: swdjax.distance(sample, held_out, 2.0) for name, sample in samples.items()}
for (name, sample), ax in zip(samples.items(), axes, strict=True):
    ax.imshow(np.hstack(sample[:16].reshape(-1, 8, 8)), cmap="gray_r", vmin=0, vmax=16)
    ax.set(title=f"{name}: {distances[name]:.1f} from the held-out digits", xticks=[], yticks=[])
plt.show()

# %% [markdown]
# ## Conclusion
#
# The small generator finds both clusters of petals. The GAN's digits end nearly as close to the held-out ones
# as real digits are, which is the most that a finite sample can show.
