"""A trace's heat map as a page that needs no other file."""

from pathlib import Path

from groundling.files.saving import atomic_write
from groundling.tracing.heatmap import trace_html
from groundling.tracing.result import Trace

_STYLE = """
:root { color-scheme: light dark; font-family: system-ui, sans-serif }
body { margin: 2rem; } div { overflow-x: auto }
table { border-collapse: collapse; margin-block: 1.5rem; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: bold; padding-bottom: .4rem }
th { font-weight: normal; padding: .2rem .5rem; white-space: pre } tbody th { text-align: right }
td { padding: .3rem .4rem; text-align: center; font-size: .8rem }
"""


def write_trace_page(trace: Trace, path: Path) -> None:
    page = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Causal trace</title><style>{_STYLE}</style>\n"
        f"<h1>Causal trace</h1>{trace_html(trace)}</html>\n"
    )
    with atomic_write(path) as file:
        file.write(page.encode())
