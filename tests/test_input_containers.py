"""Containers whose rows or columns carry more than their position."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from swdjax import Measure, distance

FRAME = pd.DataFrame({"a": [10.0, 0.0, 4.0], "weight": [0.0, 1.0, 3.0]})


def test_series_of_weights_is_matched_by_index():
    measure = Measure(FRAME.sort_values("a")[["a"]], FRAME.weight)
    assert distance(measure, [0.0], 0.5) == pytest.approx(3, abs=1e-4)


def test_series_with_another_index_is_rejected():
    with pytest.raises(ValueError, match="index of weights does not match"):
        Measure(FRAME[["a"]], FRAME.weight.set_axis([5, 6, 7]))


def test_arrow_table_is_matched_by_column_name():
    table = pa.table({"weight": FRAME.weight, "a": FRAME.a + 2})
    assert distance(FRAME, table, 0.5) == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (list(np.ma.masked_equal([[1, 2], [3, -999]], -999)), "x holds NaN .* row 1, column 1"),
        (sparse.csr_array(np.eye(2)), "x is a sparse csr_array"),
        (pd.DataFrame({"t": pd.date_range("2020", periods=2, tz="UTC")}), "column 't' of x holds dates"),
    ],
)
def test_error_names_what_the_container_holds(x, message):
    with pytest.raises(ValueError, match=message):
        distance(x, np.eye(2), 0.5)
