"""For each result: accuracy against cost, reliability, and accuracy against coverage."""

from math import inf
from pathlib import Path
from typing import Any

from groundling.json_values import Row
from groundling.lab.benches.tables import title
from groundling.lab.plots import Figure, matplotlib, plain_text, save

_MIN_COST = 1e-4  # a log scale has no place for less
_CURVES = 5
_MIN_EXAMPLES = 5  # in a bin; with fewer, its error rate is noise


@plain_text()
def plot_bench(report: Row, path: Path | None) -> Figure:
    results = [r for r in report["results"] if r["part"] is None and not r["problem"]]
    figure = Figure(figsize=(15, 4.6 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), 3, squeeze=False, width_ratios=[1.2, 1, 1])
    colours = matplotlib.colormaps["tab10"]
    for (cost, reliability, coverage), result in zip(grid, results, strict=True):
        found = {name: each for name, each in result["detectors"].items() if each.get("auroc")}
        ranked = sorted(found, key=lambda name: -found[name]["auroc"]["value"])
        styles = {
            name: {"color": colours(place % 10), "marker": "osD^vP<>X"[place % 9], "markersize": 6}
            for place, name in enumerate(report["detectors"])
        }
        ours = [name for name in ranked if report["detectors"][name]["role"] == "probe"]
        for name in ours:
            styles[name]["color"] = "black"
        leading = list(dict.fromkeys(ours + ranked))
        _cost(cost, {name: found[name] for name in ranked}, styles)
        cost.set_title(f"{title(result)} ({result['examples']} examples)", loc="left")
        claiming = [name for name in leading if found[name]["reliability"]][:_CURVES]
        for axes, names, curve, x, y in (
            (reliability, claiming, "reliability", "risk", "wrong"),
            (coverage, leading[:_CURVES], "coverage", "coverage", "accuracy"),
        ):
            for name in names:
                points = [p for p in found[name][curve] if p.get("of", inf) >= _MIN_EXAMPLES]
                axes.plot(
                    [p[x] for p in points], [p[y] for p in points], label=name, **styles[name]
                )
            if names:
                axes.legend(fontsize="small", frameon=False)
        reliability.plot([0, 1], [0, 1], color="grey", linestyle=":", zorder=0)
        reliability.set(xlabel="risk", ylabel="share that is wrong")
        coverage.set(xlabel="share kept, least risky first", ylabel="accuracy of what is kept")
    return save(figure, path)


def _cost(axes: Any, found: Row, styles: Row) -> None:
    for name, each in found.items():
        cost, auroc = 100 * max(each["cost"], _MIN_COST), each["auroc"]
        axes.plot([cost, cost], auroc["interval"], color=styles[name]["color"], alpha=0.3)
        axes.plot(cost, auroc["value"], linestyle="", label=name, **styles[name])
    axes.axhline(0.5, color="grey", linestyle=":", zorder=0)
    axes.set(xscale="log", xlabel="added time, % of writing the answer", ylabel="AUROC")
    axes.set_xlim(50 * _MIN_COST, max(200, axes.get_xlim()[1]))
    axes.xaxis.set_major_formatter("{x:g}")  # the default needs formulas, which are turned off
    if found:
        axes.legend(fontsize="x-small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
