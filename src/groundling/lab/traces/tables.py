"""Traces and detectors as tables in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from groundling.display import printable
from groundling.json_values import Row
from groundling.tracing.heatmap import block_range, headline, span_text, token_label
from groundling.tracing.result import BUCKETS, KINDS, Trace

_BAR = 10
_IMPORTANT = 6
_FEATURE_SETS = {"effects": "18 effects", "probabilities": "2 probabilities", "all": "all 20"}


def print_trace(console: Console, trace: Trace) -> None:
    console.out(f"{headline(trace)} Corruption: {printable(trace.corruption)}", highlight=False)
    if not trace.depends_on_subject:
        console.out(f"{trace.caveat} These are the restored probabilities.", highlight=False)
    table = Table("token", "", *KINDS, box=box.SIMPLE_HEAD)
    for token in trace.tokens:
        cells = [_cell(trace, token.restored.get(kind)) for kind in KINDS]
        table.add_row(Text(token_label(token.text)), "subject" if token.subject else "", *cells)
    console.print(table)
    if trace.depends_on_subject:
        console.out("Each figure is the share of that loss undone by restoring one token's states.")
    if trace.grid and trace.depends_on_subject:
        _print_peaks(console, trace)


def _cell(trace: Trace, restored: float | None) -> str:
    if restored is None:
        return "none"
    effect = trace.effect(restored) if trace.depends_on_subject else None
    return f"{restored:.3g}" if effect is None else f"{effect:.2f} {'█' * round(effect * _BAR)}"


def _print_peaks(console: Console, trace: Trace) -> None:
    assert trace.grid
    for kind, rows in trace.grid.restored.items():
        cells = [
            (restored, tokens, layers)
            for tokens, row in zip(trace.grid.tokens, rows, strict=True)
            for layers, restored in zip(trace.grid.layers, row, strict=True)
            if trace.tokens[tokens[0]].subject
        ]
        restored, tokens, layers = max(cells)
        console.out(
            f"Strongest {kind} mask on the subject: {trace.effect(restored):.2f}, "
            f"at “{span_text(trace, tokens)}” in block {block_range(layers)}.",
            highlight=False,
        )


def print_summary(console: Console, summary: Row) -> None:
    answers = ", ".join(f"{count} {name}" for name, count in summary["answers"].items() if count)
    console.out(f"{printable(summary['model'])}: {answers}.", highlight=False)
    if undefined := sum(summary["undefined"].values()):
        console.out(
            f"{undefined} left out: the corruption doesn't lower their probability.",
            highlight=False,
        )
    table = Table("kind", "bucket", "grounded", "ungrounded", "p", box=box.SIMPLE_HEAD)
    for kind in KINDS:
        for bucket in BUCKETS:
            found = summary["effects"][f"{kind}-{bucket}"]
            means = _mean(found["grounded"]), _mean(found["ungrounded"])
            p = "" if found["p"] is None else f"{found['p']:.2g}"
            table.add_row(kind if bucket == BUCKETS[0] else "", bucket, *means, p)
        table.add_section()
    console.print(table)
    console.out("Mean effect ± 1.96 standard errors; p from Student's t-test.", highlight=False)


def _mean(found: Row | None) -> str:
    if not found:
        return ""
    half = f" ± {found['interval'][1] - found['mean']:.4f}" if found["interval"] else ""
    return f"{found['mean']:.4f}{half}"


def print_detector(console: Console, description: Row) -> None:
    counts = description["examples"]
    console.out(
        f"{printable(description['model'])}: {counts['grounded']} grounded and "
        f"{counts['ungrounded']} ungrounded traces; {description['undefined']} lack an effect.",
        highlight=False,
    )
    table = Table("split", *_FEATURE_SETS.values(), box=box.SIMPLE_HEAD)
    for split, figures in description["accuracy"].items():
        cells = (_accuracy(figures[name]) for name in _FEATURE_SETS)
        table.add_row(split, *cells, style="bold" if split == "subject" else None)
    console.print(table)
    leaders = list(description["importance"].items())[:_IMPORTANT]
    console.out(
        "Balanced accuracy on held-out traces, with a 95% interval. Go by the split by subject.\n"
        f"Share of total gain: {', '.join(f'{name} {share:.0%}' for name, share in leaders)}.",
        highlight=False,
    )


def _accuracy(found: Row | None) -> str:
    if not found:
        return "too few groups"
    low, high = found["interval"]
    return f"{found['balanced_accuracy']:.1%} ({100 * low:.1f}-{100 * high:.1f})"
