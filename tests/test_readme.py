from pages import ROOT, run_examples


def test_the_example_runs():
    assert 0 < run_examples(ROOT / "README.md")["solution"].value < 0.5
