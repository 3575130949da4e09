"""Pictures of results, by Matplotlib (the extra `plots`). Each draws on `ax` or a new one, and returns it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PRNGKeyArray

from swdjax.arrays import real_array
from swdjax.distances import Solution
from swdjax.inference.bootstrap import Bootstrap
from swdjax.inference.hypotheses import TestResult
from swdjax.inference.intervals import confidence_interval
from swdjax.measure import Measure, Sample, checked_together
from swdjax.solvers.base import Solver

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS, MARKERS, SHADES = ("tab:red", "tab:blue"), ("o", "^"), "RdBu_r"  # red where x has the excess
MOST_MARKS = 1000  # of each sample
AREA, MOST_AREA = 22, 500  # in points squared: of a mark of typical mass, and of the heaviest
LINE_POINTS, PLANE_POINTS = 400, 60  # on each axis, at which the witness is drawn


def replicates(result: Bootstrap | TestResult, *, q: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """A histogram of the replicates, with a bootstrap's quantile `q` or a test's statistic.

    Examples:
        >>> import jax, swdjax
        >>> test = swdjax.two_sample_test(jax.random.key(0), [0, 1, 2], [4, 5, 6], 1.0)
        >>> replicates(test).get_xlabel()
        'distance'
    """
    if not isinstance(result, Bootstrap | TestResult):
        raise TypeError(f"result must come from bootstrap or from a test; got {type(result).__name__}")
    _check_single(result.error, "result")
    if isinstance(result, Bootstrap):
        values, mark, quantity = result.distribution, result.quantile(q), "√n · distance of a resample"
        label = f"{100 * q:g}% quantile: {mark:.3g}"
    else:
        values, mark, quantity = result.null_distribution, result.statistic, "distance"
        label = f"observed: {mark:.3g}, p = {result.pvalue:.3g}"
    ax = _axes(ax)
    ax.hist(np.asarray(values, float), "sqrt", color="0.7", label="replicates")
    ax.axvline(float(mark), color=COLOURS[0], label=label)
    ax.set(xlabel=quantity, ylabel="count")
    ax.legend()
    return ax


def witness(
    solution: Solution,
    x: Sample,
    y: Sample,
    *,
    columns: Sequence[Any] | None = None,
    labels: Sequence[str] = ("x", "y"),
    ax: "Axes | None" = None,
) -> "Axes":
    """Where two samples differ: `solution.potential`, with up to 1,000 rows of each.

    It is a curve in one dimension and a map in two. In more, each row has the colour of its own potential.
    Mass moves from red to blue. Equal rows share a mark, whose area shows their mass.

    Args:
        solution: from `solve(x, y, sigma)`.
        x: the first sample, as it was solved.
        y: the second.
        columns: the two to show, by name or else number. Default: those most linked to the potential.
        labels: of the samples.
        ax: where to draw.

    Examples:
        >>> import swdjax
        >>> witness(swdjax.solve([0, 1], [3, 4], 1.0), [0, 1], [3, 4]).get_ylabel()
        'potential'
    """
    if not isinstance(solution, Solution):
        raise TypeError(f"solution must come from solve; got {type(solution).__name__}")
    _check_single(solution.value, "solution")
    if np.shape(labels) != (2,):
        raise ValueError(f"labels must name the two samples; got {labels!r}")
    measures, _ = checked_together({"x": x, "y": y})
    header = next((measure.columns for measure in measures if measure.columns), None)
    samples, masses = zip(*map(_marked, measures), strict=True)
    typical = max(np.median(np.concatenate(masses)), max(map(np.max, masses)) * AREA / MOST_AREA)
    areas = [AREA * mass / typical for mass in masses]
    pooled = np.vstack(samples)
    d = pooled.shape[1]

    def potential(points: np.ndarray) -> np.ndarray:
        return np.asarray(solution.potential(Measure(points, columns=header)), float)

    heights = potential(pooled)
    shown = _shown(columns, header, pooled, heights)
    names = [str(header[k]) if header else f"column {k}" for k in shown]
    margins = 0.1 * np.where(np.ptp(pooled, axis=0) > 0, np.ptp(pooled, axis=0), 1)
    ticks = np.linspace(
        pooled.min(0) - margins, pooled.max(0) + margins, PLANE_POINTS if d > 1 else LINE_POINTS
    )
    top = np.quantile(np.abs(heights), 0.95 if d > 2 else 1) or 1
    shading: dict[str, Any] = {"cmap": SHADES, "vmin": -top, "vmax": top}

    ax = _axes(ax)
    parts = zip(samples, np.split(heights, [len(samples[0])]), areas, COLOURS, MARKERS, strict=True)
    if d == 1:
        ax.plot(ticks, potential(ticks), color="0.3", zorder=0)
        marks = [
            ax.scatter(rows, own, area, colour, marker=form, alpha=0.6)
            for rows, own, area, colour, form in parts
        ]
        names.append("potential")
    else:
        style: dict[str, Any] = {"edgecolors": "0.2", "linewidths": 0.4, "alpha": 0.85}
        marks = [
            ax.scatter(
                rows[:, shown[0]],
                rows[:, shown[1]],
                area,
                own if d > 2 else colour,
                marker=form,
                **(style | shading if d > 2 else style),
            )
            for rows, own, area, colour, form in parts
        ]
        shaded: Any = marks[0]
        if d == 2:
            nodes = np.stack(np.meshgrid(*ticks.T), -1)
            surface = potential(nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
            shaded = ax.contourf(
                *nodes.transpose(2, 0, 1)[shown], surface, 15, alpha=0.6, zorder=0, **shading
            )
        ax.figure.colorbar(shaded, ax=ax, label="potential")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    legend = ax.legend(marks, list(map(str, labels)))
    for text in legend.get_texts():
        text.set_parse_math(False)
    for handle in legend.legend_handles:
        handle.update({"sizes": [AREA]})  # type: ignore[union-attr]
    return ax


def across_sigma(
    key: PRNGKeyArray,
    x: Sample,
    y: Sample,
    sigmas: Any,
    *,
    confidence_level: float = 0.95,
    solver: Solver | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """`confidence_interval` at each of `sigmas`. A difference fades once σ passes its own scale.

    Each interval holds by itself, and not jointly with the others.

    Examples:
        >>> import jax
        >>> x, y = jax.random.normal(jax.random.key(0), (2, 50))
        >>> across_sigma(jax.random.key(1), x, 2 * y, [0.3, 1, 3]).get_xscale()
        'log'
    """
    sigmas = real_array(sigmas, "sigmas")
    if sigmas.ndim != 1 or not len(sigmas):
        raise ValueError(f"sigmas must list one or more values, but has shape {sigmas.shape}")
    sigmas = np.sort(sigmas)
    found = [
        confidence_interval(key, x, y, s, confidence_level=confidence_level, solver=solver) for s in sigmas
    ]
    estimates, lows, highs = np.array([(each.estimate, each.low, each.high) for each in found]).T
    ax = _axes(ax)
    (line,) = ax.plot(sigmas, estimates, "o-", label="between the samples")
    label = f"between the populations: {100 * confidence_level:g}% interval"
    ax.fill_between(sigmas, lows, highs, color=line.get_color(), alpha=0.2, label=label)
    ax.set(xlabel="σ", ylabel="distance", xscale="log" if sigmas[0] > 0 else "linear", ylim=(0, None))
    ax.legend()
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt  # an extra, and slow to import

    if not isinstance(ax, plt.Axes | None):
        raise TypeError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}")
    return ax or plt.subplots(layout="constrained")[1]


def _check_single(figure: Any, name: str) -> None:
    if np.ndim(figure):
        raise ValueError(f"{name} holds a batch: take one with jax.tree.map(lambda leaf: leaf[0], {name})")
    if np.isnan(figure):
        raise ValueError(f"{name} is NaN, because the traced call that made it had bad input")


def _marked(measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """Distinct rows and their masses. Too many are thinned to draws by weight."""
    weights = np.asarray(measure.weights, float)
    rows, weights = np.asarray(measure.points, float)[weights > 0], weights[weights > 0] / weights.sum()
    if len(rows) > MOST_MARKS:
        steps = (np.arange(MOST_MARKS) + 0.5) / MOST_MARKS
        order = np.random.default_rng(0).permutation(len(rows))
        rows = rows[order[np.searchsorted(weights[order].cumsum(), steps)]]
        weights = np.full(MOST_MARKS, 1 / MOST_MARKS)
    rows, owners = np.unique(rows, axis=0, return_inverse=True)
    return rows, np.bincount(owners.ravel(), weights)


def _shown(
    columns: Sequence[Any] | None, header: tuple | None, rows: np.ndarray, heights: np.ndarray
) -> list[int]:
    d = rows.shape[1]
    if columns is None:
        spreads = np.where(np.ptp(rows, axis=0) > 0, rows.std(0), np.inf)
        links = np.abs((heights - heights.mean()) @ (rows - rows.mean(0))) / spreads
        return sorted(np.argsort(-links)[:2].tolist())
    numbers = dict(enumerate(range(d))) | {name: k for k, name in enumerate(header or ())}
    if np.shape(columns) != (min(d, 2),) or not all(column in numbers for column in columns):
        raise ValueError(f"columns must be {min(d, 2)} of {list(header or range(d))}; got {columns!r}")
    return [numbers[column] for column in columns]
