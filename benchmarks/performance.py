"""Time, memory and error of every call that users make, beside the best peer, on JAX's default device.

Each row runs in a process of its own, so its first call compiles and its peak memory is its own. The whole
table takes many hours on a CPU: the options select from it.
"""

import argparse
import itertools
import multiprocessing
import time
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from timing import alone, header, machine, peak_bytes, row, timed

import swdjax

SIZES, DIMENSIONS = (100, 1000, 10_000, 100_000, 1_000_000), (1, 2, 3, 5, 10, 50, 784)
MOST_ENTRIES = 10**8  # of a sample
REPLICATES, REFITS, STEPS = 999, 199, 1000
SHORT_SECONDS = 450


def gaussian(key, params):
    return swdjax.Measure(params["mean"][None], scales=jnp.exp(params["log_scale"]))


def fitting(function, key, x, y, sigma, **options):
    start = {"mean": y[0], "log_scale": jnp.log(2 * y.std())}
    return function(key, gaussian, start, x, sigma, **options)


CALLS = {
    "distance": lambda key, x, y, sigma: swdjax.distance(x, y, sigma),
    "gradient": lambda key, x, y, sigma: jax.value_and_grad(swdjax.distance)(x, y, sigma),
    "bootstrap": lambda key, x, y, sigma: swdjax.bootstrap(key, x, sigma),
    "two_sample_test": swdjax.two_sample_test,
    "confidence_interval": swdjax.confidence_interval,
    "fit": lambda *problem: fitting(swdjax.fit, *problem).params,
    "bootstrap_fit": lambda *problem: fitting(swdjax.bootstrap_fit, *problem).standard_error,
}


class Case(NamedTuple):
    call: str
    data: str
    d: int
    n: int


# Each is run eagerly and under jit, and then by its peers.
SHORT = [
    Case("bootstrap", "normal", 3, 10_000),
    Case("distance", "product", 2, 10_000),
    Case("gradient", "photo", 3, 1_000_000),
    Case("two_sample_test", "photo", 1, 100_000),
    Case("confidence_interval", "normal", 1, 1000),
    Case("fit", "normal", 10, 1000),
    Case("bootstrap_fit", "normal", 1, 1000),
    Case("distance", "product", 50, 1000),
]


def samples(case):
    """x, y, and if it is known, the problem on a line that has their distance."""
    rng, (_, data, d, n) = np.random.default_rng(1), case
    if data == "product":
        from problems import joined

        count = int(np.sqrt(n)) if d > 1 else n
        u, v = rng.normal(size=(count, 1)), 1.2 * rng.normal(size=(count, 1))
        return *joined(rng, u, v, rng.normal(size=(n // count, d - 1))), (u, v)
    x, y = photo_patches(rng, n, d) if data == "photo" else rng.standard_normal((2, n, d), np.float32)
    return x, y, (x, y) if d == 1 else None


def photo_patches(rng, n, d):
    """Two samples of the colours in square patches of a photograph: tied, and far from normal."""
    from sklearn.datasets import load_sample_image
    from sklearn.feature_extraction.image import extract_patches_2d

    side = int(np.ceil(np.sqrt(d / 3)))
    patches = extract_patches_2d(load_sample_image("china.jpg"), (side, side))
    return patches.reshape(len(patches), -1)[:, :d][rng.integers(len(patches), size=(2, n))] / np.float32(255)


def prepared(case):
    """σ, and the distance if it is known: by quadrature on a line, or from a far finer grid in float64."""
    from problems import on_line

    x, y, line = samples(case)
    sigma = float(swdjax.choose_sigma(x, y))
    if case.call not in ("distance", "gradient", "confidence_interval") or (line is None and case.d > 3):
        return sigma, None
    if line is not None:
        return sigma, on_line(*line, sigma)
    shape = getattr(swdjax.choose_solver(x, y, sigma), "shape", None)
    if shape is None or np.prod(shape) > 2**18:
        return sigma, None
    with jax.enable_x64(True):
        fine = swdjax.solvers.Flow([3 * size // 2 for size in shape], tolerance=3e-4)
        return sigma, float(swdjax.distance(x.astype(float), y.astype(float), sigma, solver=fine))


def miss(case, result, truth):
    """Relative to the truth. A fit is held to the sample's own spread, and its errors to those of a mean."""
    if case.data == "normal" and case.call == "fit":
        return np.exp(result["log_scale"]) / np.sqrt(samples(case)[0].var(0).mean()) - 1
    if case.data == "normal" and case.call == "bootstrap_fit":
        return result["mean"].mean() * np.sqrt(case.n) - 1
    return truth and float(jax.tree.leaves(result)[0]) / truth - 1


def ours(case, jit, sigma, truth):
    call = jax.jit(CALLS[case.call]) if jit else CALLS[case.call]
    x, y, _ = samples(case)
    timing = timed(partial(call, jax.random.key(0), x, y, sigma), repeats=9, seconds=1)
    figures = f"{timing.seconds + timing.compile_seconds:.1f}", timing.seconds, f"{peak_bytes() / 1e9:.2f}"
    return *figures, miss(case, timing.result, truth)


def best_peer(case, sigma, truth):
    """The fastest within 1%, or else the nearest; or where the truth is not known, the fastest."""
    import peers

    x, y, _ = samples(case)
    if case.call in ("fit", "bootstrap_fit"):
        # The paper's procedure: 10 steps are timed, and scaled to those of our fit and our refits.
        call = partial(fitting, swdjax.fit, jax.random.key(0), x, y, sigma, steps=10)
        seconds = timed(lambda: call(solver=swdjax.solvers.WganGp()).params, repeats=1).seconds * STEPS / 10
        return "WGAN-GP", seconds * (1 + (case.call == "bootstrap_fit") * 2 * REFITS / 4), None
    if case.call in ("bootstrap", "two_sample_test"):
        pool = x if case.call == "bootstrap" else np.vstack([x, y])
        if case.d == 1:
            return "SciPy, unsmoothed", REPLICATES * peers.scipy_replicate(x), None
        if case.d <= 3 and len(pool) * np.prod(np.ptp(pool, axis=0) / sigma + 6) < 2e8:
            signed = np.random.default_rng(0).multinomial(len(pool), np.full(len(pool), 1 / len(pool)), 4) - 1
            return "POT on a grid", REPLICATES * peers.pot_on_grid(pool, signed, sigma, 1.0, 0.003)[1], None
        return (
            "POT",
            REPLICATES * peers.measured(peers.pot_exact, x, y, sigma, count=min(case.n, 4000))[1],
            None,
        )
    if case.call == "confidence_interval":
        return "none", None, None
    runs = {"POT": peers.measured(peers.pot_exact, x, y, sigma)}
    if case.d == 1:
        runs["SciPy"] = peers.measured(peers.scipy_line, x, y, sigma)
    else:
        runs["ott"] = peers.measured(peers.ott_sinkhorn, x, y, sigma)
    if case.d > 3 and truth:
        runs["WGAN-GP"] = peers.wgan_gp(x, y, sigma)
    found = [(name, seconds, miss(case, value, truth)) for name, (value, seconds) in runs.items()]
    return min(found, key=lambda run: (max(abs(run[2] or 0), 0.01), run[1]))


def shown(figure, form):
    return "" if figure is None else format(figure, form)


def run(case, modes, allowance):
    sigma, truth = alone(prepared, case, seconds=allowance())
    found = [(mode, alone(ours, case, mode == "jit", sigma, truth, seconds=allowance())) for mode in modes]
    name, seconds, error = alone(best_peer, case, sigma, truth, seconds=allowance())
    peer = name, shown(seconds, ".3g"), shown(error, "+.1%")
    for mode, (first, steady, memory, error) in found:
        row(*case[:3], f"{case.n:,}", mode, first, f"{steady:.3g}", memory, shown(error, "+.2%"), *peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="each call once; it stops within eight minutes")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--data", nargs="+", choices=(kinds := ["normal", "product", "photo"]), default=kinds)
    parser.add_argument("-d", nargs="+", type=int, default=DIMENSIONS)
    parser.add_argument("-n", nargs="+", type=int, default=SIZES)
    parser.add_argument("--modes", nargs="+", choices=["eager", "jit"], default=["eager", "jit"])
    parser.add_argument("--limit", type=float, default=600, help="seconds for one process")
    args = parser.parse_args()

    end = time.monotonic() + (SHORT_SECONDS if args.short else np.inf)
    cases = (
        SHORT
        if args.short
        else itertools.starmap(Case, itertools.product(args.calls, args.data, args.d, args.n))
    )
    print(alone(machine))
    header(
        "call", "data", "d", "n", "mode", "first, s", "steady, s", "GB", "error", "peer", "its s", "its error"
    )
    for case in (case for case in cases if case.n * case.d <= MOST_ENTRIES):
        try:
            run(case, args.modes, lambda: np.clip(end - time.monotonic(), 0, args.limit))
        except (multiprocessing.TimeoutError, ValueError) as error:
            row(*case[:3], f"{case.n:,}", f"refused: {error}" if str(error) else "out of time", *[""] * 7)


if __name__ == "__main__":
    main()
