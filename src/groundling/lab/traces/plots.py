"""A trace's heat map, and a set's bucket figure. Importing this needs the `lab` extra."""

from pathlib import Path
from typing import Any

from groundling.json_values import Row
from groundling.lab.plots import COLOURS, Figure, plain_text, save
from groundling.lab.traces.summary import SIGNIFICANCE
from groundling.tracing.heatmap import Panel, caption, panels
from groundling.tracing.result import BUCKETS, KINDS, Trace

_SIDES = {"grounded": COLOURS["grounded"], "ungrounded": COLOURS["factual"]}
_MAX_TICKS = 12
_MAX_HEIGHT = 40  # inches


@plain_text()
def plot_trace(trace: Trace, path: Path | None) -> Figure:
    found = panels(trace)
    height = min(1.9 + 0.3 * len(trace.tokens), _MAX_HEIGHT)
    figure = Figure(figsize=(max(7.5, 4.2 * len(found)), height), layout="constrained")
    ratios = [1] + [2] * (len(found) - 1)
    row = figure.subplots(1, len(found), squeeze=False, width_ratios=ratios)[0]
    images = [
        _draw(axes, panel, trace.depends_on_subject) for axes, panel in zip(row, found, strict=True)
    ]
    if trace.depends_on_subject:
        figure.colorbar(images[0], ax=row, label="effect")
    figure.suptitle(caption(trace), fontsize=10, wrap=True)
    return save(figure, path)


def _draw(axes: Any, panel: Panel, is_shaded: bool) -> Any:
    shades = [[value if is_shaded else 0.0 for value in row] for row in panel.values]
    image = axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    step = -(-len(panel.columns) // _MAX_TICKS)
    slanted = any("-" in name for name in panel.columns)
    axes.set_xticks(
        range(0, len(panel.columns), step), panel.columns[::step], rotation=60 if slanted else 0
    )
    axes.set_yticks(range(len(panel.rows)), panel.rows)
    axes.set_title(panel.title, fontsize=10)
    if len(panel.columns) <= len(KINDS):
        for y, values in enumerate(panel.values):
            for x, value in enumerate(values):
                ink = "white" if is_shaded and value > 0.6 else "black"
                axes.text(x, y, f"{value:.2f}", ha="center", va="center", color=ink)
    return image


@plain_text()
def plot_buckets(summary: Row, path: Path | None) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    row = figure.subplots(1, len(KINDS), sharey=True)
    for axes, kind in zip(row, KINDS, strict=True):
        effects = [summary["effects"][f"{kind}-{bucket}"] for bucket in BUCKETS]
        for shift, (side, colour) in zip((-0.2, 0.2), _SIDES.items(), strict=True):
            means = {place + shift: e[side] for place, e in enumerate(effects) if e[side]}
            halves = [m["interval"][1] - m["mean"] if m["interval"] else 0 for m in means.values()]
            count = summary["answers"][side] - summary["undefined"][side]
            if means:
                heights, label = [mean["mean"] for mean in means.values()], f"{side} ({count})"
                axes.bar(list(means), heights, 0.4, yerr=halves, color=colour, label=label)
        for place, found in enumerate(effects):
            if found["p"] is not None and found["p"] < SIGNIFICANCE:
                axes.text(place, max(found[s]["interval"][1] for s in _SIDES), "*", ha="center")
        axes.set_xticks(range(len(BUCKETS)), [bucket.replace("-", "\n") for bucket in BUCKETS])
        axes.set(title=kind, ylim=(0, 1.05))
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel("mean effect")
    if (legend := row[0].get_legend_handles_labels())[0]:
        row[-1].legend(*legend, frameon=False, loc="upper left")
    figure.suptitle(f"{summary['model']}: means ± 1.96 standard errors; * p < {SIGNIFICANCE}")
    return save(figure, path)
