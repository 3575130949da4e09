# %% [markdown]
# # Has the data drifted?
#
# The data are the 8 × 8 handwritten digits of Alpaydin and Kaynak, as scikit-learn ships them: 64 dimensions.
# One batch is the reference. In a later batch, a fault has turned 15% of the images on their sides.

# %%
import os

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import swdjax

n = 200 if "SWDJAX_QUICK" in os.environ else 500
images = np.random.default_rng(0).permutation(load_digits().images)[: 3 * n].reshape(3, n, 8, 8)
turned = np.arange(n) < 0.15 * n
images[2, turned] = np.rot90(images[2, turned], axes=(1, 2))
reference, sound, faulty = images.reshape(3, n, 64)

# %% [markdown]
# ## Test each batch
#
# Pixels share a unit, so they need no standardising. One σ serves all batches, which keeps their distances
# comparable. The sound batch shows that the alarm does not ring by itself.

# %%
sigma = swdjax.choose_sigma(reference)
figure, axes = plt.subplots(1, 2, figsize=(10, 3.5), sharex=True, layout="constrained")
tests = {}
for (name, batch), ax in zip({"sound": sound, "faulty": faulty}.items(), axes, strict=True):
    tests[name] = swdjax.two_sample_test(jax.random.key(0), batch, reference, sigma)
    swdjax.plot.replicates(tests[name], ax=ax).set_title(f"{name} batch")
    print(f"{name} batch: p = {tests[name].pvalue:.3f}")
plt.show()

# %% [markdown]
# ## Which rows differ most?
#
# The potential is highest at the rows that the reference explains least.

# %%
ranked = np.argsort(-swdjax.solve(faulty, reference, sigma).potential(faulty))
found = turned[ranked[: turned.sum()]].mean()
print(f"{found:.0%} of the {turned.sum()} highest rows are turned images")

figure, axes = plt.subplots(2, 12, figsize=(10, 2), layout="constrained")
for row, ax in zip([*ranked[:12], *ranked[-12:]], axes.flat, strict=True):
    ax.imshow(images[2, row], cmap="gray_r")
    ax.set(xticks=[], yticks=[])
axes[0, 0].set_ylabel("highest")
axes[1, 0].set_ylabel("lowest")
plt.show()

# %% [markdown]
# ## Conclusion
#
# The sound batch passes and the faulty one does not. The highest rows show the fault at a glance, with no
# labels.
