"""Users' text stays text: in a terminal, and in a notebook."""

import re
from collections.abc import Iterable
from html import escape

# Control characters but tab and line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would otherwise obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def as_html(text: str) -> str:
    return escape(printable(text))


def shaded(text: str, risk: float) -> str:
    tint = f"background: rgba(230, 80, 30, {0.6 * risk**2:.2f})"
    return f'<span style="{tint}" title="risk {risk:.2f}">{as_html(text)}</span>'


def note(text: str, alarm: bool = False) -> str:
    style = "color: #d03010; font-weight: bold" if alarm else "opacity: .65"
    return f'<small style="{style}">{as_html(text)}</small>'


def notebook_block(parts: Iterable[str], style: str = "white-space: pre-wrap") -> str:
    """The classes keep Jupyter from reading `$5 or $6` as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'
