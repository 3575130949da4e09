# %% [markdown]
# # A simulator with no likelihood
#
# The g-and-k law is easy to draw from and has no closed-form density. We fit it to a skewed measurement in
# the Wisconsin breast cancer data of Wolberg, Street and Mangasarian, as scikit-learn ships them: the
# standard error of the area of the cell nuclei, in each of 212 malignant tumours.

# %%
import os

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import swdjax

tumours = load_breast_cancer(as_frame=True)
data = tumours.data.loc[tumours.target == 0, "area error"]
key, sigma = jax.random.key(0), swdjax.choose_sigma(data)

# %% [markdown]
# ## The model
#
# a is the median, b a scale, g the skew and k the weight of the tails. The draws only have to be
# differentiable in them.


# %%
def g_and_k(key, params, n=256):
    z = jax.random.normal(key, (n,))
    return (
        params["a"] + params["b"] * (1 + 0.8 * jnp.tanh(params["g"] * z / 2)) * (1 + z**2) ** params["k"] * z
    )


start = {"a": data.median(), "b": data.std() / 2, "g": 0.5, "k": 0.1}
options = {"bounds": ({"b": 0, "k": -0.05}, None), "n_resamples": 29 if "SWDJAX_QUICK" in os.environ else 99}
found = swdjax.bootstrap_fit(key, g_and_k, start, data, sigma, **options)
print(pd.DataFrame({"estimate": found.params, "low": found.low, "high": found.high}, dtype=float).round(2))

# %% [markdown]
# ## Does it fit?
#
# The p-value compares the data with samples from the fitted model, each fitted anew. The quantiles show where
# a misfit lies.

# %%
print(f"p = {found.pvalue:.3f}")
levels = (np.arange(len(data)) + 0.5) / len(data)
figure, ax = plt.subplots(layout="constrained")
ax.plot(np.quantile(g_and_k(key, found.params, 50_000), levels), np.sort(data), ".")
ax.axline((0, 0), slope=1, color="0.7", zorder=0)
ax.set(xlabel="quantile of the model", ylabel="quantile of the data")
plt.show()

# %% [markdown]
# Two tumours lie twice as far out as the model reaches. Is the misfit theirs alone?

# %%
rest = swdjax.bootstrap_fit(key, g_and_k, start, data[data < 500], sigma, **options)
print(f"without them: p = {rest.pvalue:.3f}", pd.Series(rest.params, dtype=float).round(2), sep="\n")

# %% [markdown]
# ## Conclusion
#
# The test rejects the g-and-k law for all 212 tumours, and not for the other 210. Those were chosen after a
# look at the data, so the second p-value only describes. The estimates stay within their intervals. That for
# g lies above 0, so the skew is real. That for k holds 0, so the bulk shows no heavy tails.
