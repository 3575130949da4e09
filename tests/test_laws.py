import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from laws import LAWS, SEEDED, cases


@pytest.mark.parametrize("law", LAWS)
@settings(SEEDED, max_examples=40)
@given(cases(1, least_rows=1, least_sigma=0))
def test_on_a_line(law, case):
    law(*case)


@pytest.mark.parametrize("law", LAWS)
@settings(SEEDED, max_examples=8)
@given(st.one_of(cases(d, least_rows=5, least_sigma=0.7) for d in (2, 3)))
def test_on_a_grid(law, case):
    law(*case)
