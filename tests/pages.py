import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_examples(page):
    """The names that a Markdown page's Python blocks define."""
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    return names
