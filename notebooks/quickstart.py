# %% [markdown]
# # A distance, a bootstrap and a fit
#
# The data are Fisher's irises, as scikit-learn ships them: two measurements of 50 flowers of each species.

# %%
import jax
import jax.numpy as jnp
from sklearn.datasets import load_iris

import swdjax

iris = load_iris(as_frame=True)
flowers = iris.data[["sepal length (cm)", "petal length (cm)"]]
versicolor, virginica = flowers[iris.target == 1], flowers[iris.target == 2]
bootstrap_key, fit_key = jax.random.split(jax.random.key(0))

# %% [markdown]
# ## How far apart are two species?
#
# Both columns are in centimetres, and so are σ and the distance. Columns in different units would go through
# `swdjax.standardize` first.

# %%
sigma = swdjax.choose_sigma(versicolor, virginica)
solution = swdjax.solve(versicolor, virginica, sigma)
print(f"sigma: {sigma:.3f} cm")
print(f"distance from versicolor to virginica: {solution.value:.3f} cm, solver error {solution.error:.1g}")

# %% [markdown]
# ## How far is a sample from its own population?
#
# The bootstrap gives the law of √n · S(P_n, P), which is the scale of sampling noise in a distance.

# %%
quantile = swdjax.bootstrap(bootstrap_key, versicolor, sigma).quantile(0.95)
print(f"95% bootstrap quantile of sqrt(n) S for versicolor: {quantile:.3f}")
print(f"  that is, sampling noise of about {quantile / len(versicolor) ** 0.5:.3f} cm")

# %% [markdown]
# ## Which Gaussian is nearest to a sample?
#
# The model only has to draw samples, differentiably in its parameters. It needs no likelihood.


# %%
def gaussian(key, params):
    return params["mean"] + jax.random.normal(key, (128, 2)) @ jnp.tril(params["root"]).T


start = {"mean": jnp.zeros(2), "root": jnp.eye(2)}
fitted = swdjax.fit(fit_key, gaussian, start, versicolor, sigma)
root = jnp.tril(fitted.params["root"])
with jnp.printoptions(precision=2):
    print(f"fitted mean: {fitted.params['mean']}, the sample's: {versicolor.mean().to_numpy()}")
    print(
        f"fitted covariance: {(root @ root.T).ravel()}, the sample's: {versicolor.cov().to_numpy().ravel()}"
    )
print(f"distance from the fit to versicolor: {fitted.value:.3f} cm, converged: {fitted.converged}")
