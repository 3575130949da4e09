import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from oracles import normal, on_line
from pytest import approx

from swdjax import Measure, bootstrap, plot, solve, two_sample_test

KEY = jax.random.key(0)
X, Y = normal(0, 30, 3), normal(1, 25, 3) + np.array([0, 1, 2])


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_histogram_holds_every_replicate_and_marks_the_quantile(ax):
    result = bootstrap(KEY, X[:, 0], 0.7)
    assert plot.replicates(result, q=0.9, ax=ax) is ax
    assert sum(bar.get_height() for bar in ax.patches) == 999
    assert ax.lines[0].get_xdata()[0] == result.quantile(0.9)


def test_a_test_is_marked_at_its_statistic(ax):
    plot.replicates(two_sample_test(KEY, X[:, 2], Y[:, 2], 0.7), ax=ax)
    assert ax.lines[0].get_xdata()[0] == approx(on_line(X[:, 2], Y[:, 2], 0.7), rel=1e-3)


def test_the_witness_of_a_shift_falls_with_slope_one(ax):
    plot.witness(solve(X[:, 0], X[:, 0] + 1, 0.7), X[:, 0], X[:, 0] + 1, ax=ax)
    assert np.polyfit(*ax.lines[0].get_data(), 1)[0] == approx(-1, rel=1e-3)


@pytest.mark.parametrize("d", [2, 3])
def test_the_columns_that_differ_are_shown_and_their_names_stay_text(ax, d):
    names = ["same", r"$\cost$", "_b"][-d:]
    x, y = (pd.DataFrame(rows[:, -d:], columns=names) for rows in (X, Y))
    plot.witness(solve(x, y, 0.7), x, y[names[::-1]], labels=[r"$\old$", "_new"], ax=ax)
    ax.figure.draw_without_rendering()
    assert [ax.get_xlabel(), ax.get_ylabel()] == names[-2:]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\old$", "_new"]
    np.testing.assert_allclose(np.sort(ax.collections[1].get_offsets(), 0), np.sort(Y[:, 1:], 0))


def test_the_area_of_a_mark_is_the_mass_of_its_equal_rows(ax):
    x, y = np.repeat([0, 1], [4000, 1000]), Measure([0, 1], [1, 4])
    plot.witness(solve(x, y, 0.7), x, y, ax=ax)
    areas = np.array([marks.get_sizes() for marks in ax.collections])
    np.testing.assert_allclose(areas / areas.sum(1, keepdims=True), [[0.8, 0.2], [0.2, 0.8]], atol=0.04)


def test_the_curve_passes_through_the_distance_at_each_sigma(ax):
    plot.across_sigma(KEY, X[:, 0], Y[:, 0], [2, 0.5], ax=ax)
    assert ax.lines[0].get_ydata() == approx([on_line(X[:, 0], Y[:, 0], s) for s in (0.5, 2)], rel=1e-3)


def test_what_cannot_be_drawn_is_named():
    solution = solve(X[:, 0], Y[:, 0], 0.7)
    with pytest.raises(TypeError, match="must come from bootstrap"):
        plot.replicates(solution)
    with pytest.raises(TypeError, match="must come from solve"):
        plot.witness(solution.value, X[:, 0], Y[:, 0])
    with pytest.raises(TypeError, match="one Matplotlib Axes"):
        plot.witness(solution, X[:, 0], Y[:, 0], ax=Figure().subplots(2))
    with pytest.raises(ValueError, match="labels must name the two"):
        plot.witness(solution, X[:, 0], Y[:, 0], labels="ab")
    with pytest.raises(ValueError, match="columns must be 1 of"):
        plot.witness(solution, X[:, 0], Y[:, 0], columns=["a"])
    with pytest.raises(ValueError, match="holds a batch"):
        plot.witness(jax.tree.map(lambda leaf: leaf[None], solution), X[:, 0], Y[:, 0])
