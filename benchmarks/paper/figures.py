"""What the figures share. With `--quick` a script runs a small version, and saves it out of the way."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

QUICK = "--quick" in sys.argv
ROOT = Path(__file__).parents[2]


def panels(rows, columns):
    size = 3.4 * columns, 2.9 * rows
    return plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)


def shades(count):
    return plt.cm.viridis(np.linspace(0.85, 0, count))


def slope(sizes, values):
    return np.polyfit(np.log(sizes), np.log(values), 1)[0]


def rate(ax, sizes, values, name, **style):
    """Plot values against n on log axes, and print their slope."""
    label = f"{name}: slope {slope(sizes, values):.2f}"
    ax.loglog(sizes, values, marker="o", markersize=4, label=label, **style)
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)
    ax.set_xlabel("n")
    ax.legend(fontsize=7)
    print(label, np.round(values, 3), flush=True)


def save(figure, name):
    path = ROOT / (".cache" if QUICK else "docs") / "figures" / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    print(f"saved {path.relative_to(ROOT)}")
