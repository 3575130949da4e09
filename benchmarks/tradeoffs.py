"""Error against time for one distance, as each method is given more to work with."""

from functools import partial

import numpy as np
import peers
from paper.figures import panels, save
from problems import normals, product
from timing import machine, timed

import swdjax
from swdjax.solvers import Critic, Flow


def ours(*problem, solver=None):
    timing = timed(partial(swdjax.distance, *problem, solver=solver), seconds=1)
    return float(timing.result), timing.seconds


def curves(problem):
    d = problem[0].shape[1]
    yield "swdjax, default", [ours(*problem)]
    if d <= 3:
        yield (
            "swdjax, Flow",
            [ours(*problem, solver=Flow((size,) * d, tolerance=0.01)) for size in (10, 16, 24)],
        )
    else:
        yield "swdjax, Critic", [ours(*problem, solver=Critic(steps=steps)) for steps in (200, 2000)]
        yield "WGAN-GP", [peers.wgan_gp(*problem, steps) for steps in (100, 500)]
    yield (
        "noise, then POT",
        [peers.measured(peers.pot_exact, *problem, count=m) for m in (500, 1000, 2000, 4000)],
    )
    yield "noise, then ott", [peers.measured(peers.ott_sinkhorn, *problem, count=m) for m in (500, 1000)]


if __name__ == "__main__":
    print(machine())
    rng = np.random.default_rng(0)
    problems = normals(rng, 500, 2, 0.5), normals(rng, 500, 3, 1.0), product(rng, 40, 12, 10, 1.0)
    figure, (axes,) = panels(1, len(problems))
    colours = {}
    for (*problem, truth), ax in zip(problems, axes, strict=True):
        for name, runs in curves(problem):
            values, seconds = np.array(runs).T
            colour = colours.setdefault(name, f"C{len(colours)}")
            ax.loglog(
                seconds, 100 * abs(values / truth - 1), "*" if len(runs) == 1 else "o-", c=colour, label=name
            )
        ax.axhline(1, color="0.8", zorder=0)
        ax.set(title=f"d = {problem[0].shape[1]}, σ = {problem[2]}", xlabel="seconds", ylabel="error, %")
    lines = {line.get_label(): line for ax in axes for line in ax.get_legend_handles_labels()[0]}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=len(lines), fontsize=8)
    save(figure, "tradeoffs")
