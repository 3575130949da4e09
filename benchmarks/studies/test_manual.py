"""The manual's examples run, and each notebook reaches, in its quick mode, the conclusion that it states."""

import runpy

import jax
import pytest
from pages import ROOT, run_examples

pytestmark = pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")

PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page):
    assert "swdjax" in run_examples(page)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv("SWDJAX_QUICK", "1")
    # Notebooks broadcast as users do.
    with jax.numpy_rank_promotion("allow"):
        yield lambda name: runpy.run_path(f"{ROOT}/notebooks/{name}.py")


def test_the_penguins_differ_in_the_length_of_their_bills(run):
    names = run("two_groups")
    assert names["test"].pvalue == 0.001
    assert names["moves"]["bill_length_mm"] > 0.9


def test_only_the_faulty_batch_has_drifted(run):
    names = run("drift")
    assert names["tests"]["faulty"].pvalue < 0.05 < names["tests"]["sound"].pvalue
    assert names["found"] > 0.8


def test_the_simulator_fits_all_but_two_tumours(run):
    names = run("simulator")
    assert names["found"].pvalue < 0.05 < names["rest"].pvalue
    assert names["found"].low["g"] > 0


def test_both_generators_learn(run):
    names = run("training")
    assert names["solution"].value < names["untrained"] / 4
    assert names["distances"]["after"] < 0.8 * names["distances"]["before"]
