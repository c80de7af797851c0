"""The manual's examples run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "scoring.md").read_text("utf-8"), re.S)
    names = {}
    exec(code, names)
    assert "Oslo" in names["answer"].text
    assert names["watched"].answers[0].tokens
