"""Plot a quiz's results. Importing this needs the `lab` extra."""

from pathlib import Path

from groundling.json_values import Row
from groundling.lab.facts.quiz.tables import title
from groundling.lab.plots import COLOURS, Figure, plain_text, save


@plain_text()
def plot_quiz(summary: Row, path: Path | None) -> Figure:
    """Plot each result's replies as a stacked bar, beside its score."""
    results = summary["results"]
    figure = Figure(figsize=(10, 1.4 + 0.55 * len(results)), layout="constrained")
    replies, scores = figure.subplots(1, 2, sharey=True)
    places, filled = range(len(results)), [0.0] * len(results)
    for side, colour in COLOURS.items():
        shares = [100 * r[side]["share"] if r[side] else 0 for r in results]
        replies.barh(places, shares, left=filled, height=0.6, color=colour, label=side)
        filled = [sum(pair) for pair in zip(filled, shares, strict=True)]
    for place, result in enumerate(results):
        if "chose_a" in result:
            scores.plot([25, 25], [place - 0.5, place + 0.5], ":", color="grey")
        if score := result["score"]:
            scores.plot([100 * end for end in score["interval"]], [place] * 2, color="black")
            scores.plot(100 * score["share"], place, "o", color="black", clip_on=False)
    names = [f"{', '.join(parts[:2])}\n{', '.join(parts[2:])}" for parts in map(title, results)]
    replies.set_yticks(places, names)
    replies.set(xlim=(0, 100), ylim=(len(results) - 0.5, -0.5), xlabel="replies, %")
    replies.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    scores.set(xlim=(0, 100), xlabel="score, % (95% interval; dotted: chance)")
    for axes in replies, scores:
        axes.spines[["top", "right"]].set_visible(False)
    return save(figure, path)
