"""The panels and captions of a trace's heat map, and that map as HTML."""

from dataclasses import dataclass
from html import escape

from groundling.display import notebook_block, printable
from groundling.tracing.result import KINDS, Trace


@dataclass(frozen=True)
class Panel:
    title: str
    rows: list[str]
    columns: list[str]
    values: list[list[float]]  # from 0 to 1


def token_label(piece: str) -> str:
    """Return a token's text on one line, or `·` if it holds only part of a character."""
    return printable(piece).replace("\n", "\\n").replace("\t", "\\t") or "·"


def headline(trace: Trace) -> str:
    return (
        f"“{token_label(trace.target)}” has probability {trace.clean:.3g}, "
        f"and {trace.corrupted:.3g} with the subject corrupted."
    )


def span_text(trace: Trace, tokens: tuple[int, int]) -> str:
    return token_label("".join(token.text for token in trace.tokens[slice(*tokens)]))


def block_range(layers: tuple[int, int]) -> str:
    """Format a half-open span of layers as `3` or `3-7`, counting from 1."""
    return str(layers[1]) if layers[1] - layers[0] == 1 else f"{layers[0] + 1}-{layers[1]}"


def caption(trace: Trace) -> str:
    meaning = (
        "Each cell is the share of that loss undone by restoring its states."
        if trace.depends_on_subject
        else f"{trace.caveat} The cells are restored probabilities."
    )
    return f"{headline(trace)}\n{meaning} * marks the subject."


def panels(trace: Trace) -> list[Panel]:
    """Return the panels: whole columns, the user's masks, and any grid for each kind of state."""

    def value(restored: float) -> float:
        effect = trace.effect(restored)
        return effect if effect is not None and trace.depends_on_subject else restored

    kinds = [kind for kind in KINDS if kind in trace.tokens[0].restored]
    rows = [_row_label(trace, (n, n + 1)) for n in range(len(trace.tokens))]
    values = [[value(token.restored[kind]) for kind in kinds] for token in trace.tokens]
    found = [Panel("all blocks", rows, kinds, values)]
    if trace.masks:
        names = [f"mask {number}" for number in range(1, len(trace.masks) + 1)]
        cells = [[value(mask[kind]) for kind in kinds] for mask in trace.masks]
        found.append(Panel("your masks", names, kinds, cells))
    if grid := trace.grid:
        rows = [_row_label(trace, span) for span in grid.tokens]
        blocks = list(map(block_range, grid.layers))
        found += [
            Panel(f"{kind}, by block", rows, blocks, [list(map(value, row)) for row in cells])
            for kind, cells in grid.restored.items()
        ]
    return found


def _row_label(trace: Trace, tokens: tuple[int, int]) -> str:
    text = span_text(trace, tokens)
    return f"{text}*" if trace.tokens[tokens[0]].subject else text


def trace_html(trace: Trace) -> str:
    parts = [
        f"<p>{escape(caption(trace))}</p>",
        *(_table(each, trace.depends_on_subject) for each in panels(trace)),
    ]
    return notebook_block(parts, "overflow-x: auto")


def _table(panel: Panel, is_shaded: bool) -> str:
    cell = _cell if is_shaded else "<td>{:.2f}</td>".format
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in ["token", *panel.columns])
    body = "".join(
        f'<tr><th scope="row">{escape(name)}</th>{"".join(map(cell, values))}</tr>\n'
        for name, values in zip(panel.rows, panel.values, strict=True)
    )
    return (
        f"<div><table><caption>{escape(panel.title)}</caption>"
        f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>\n"
    )


def _cell(value: float) -> str:
    shade, ink = f"hsl(210 75% {98 - 72 * value:.0f}%)", "white" if value > 0.715 else "black"
    return f'<td style="background: {shade}; color: {ink}">{value:.2f}</td>'
