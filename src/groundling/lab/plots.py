"""What all plots share. Importing this needs the `lab` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from warnings import catch_warnings, filterwarnings

from groundling.errors import missing_extra
from groundling.files.saving import atomic_write

try:
    import matplotlib
    import matplotlib.figure
except ImportError:
    raise missing_extra("matplotlib", "lab") from None

__all__ = ["COLOURS", "Figure", "matplotlib", "plain_text", "save"]

COLOURS = {"grounded": "#0072b2", "factual": "#e69f00", "other": "#cccccc"}  # colour-blind safe


@contextmanager
def plain_text() -> Iterator[None]:
    """Turn off math text, so that `$` is literal, and silence warnings about missing glyphs."""
    with (
        matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}),
        catch_warnings(),
    ):
        filterwarnings("ignore", "Glyph .* missing")
        yield


class Figure(matplotlib.figure.Figure):
    """A figure that displays in a notebook without pyplot."""

    @plain_text()
    def _repr_png_(self) -> bytes:
        self.savefig(picture := BytesIO(), format="png")
        return picture.getvalue()


def save(figure: Figure, path: Path | None) -> Figure:
    if path:
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
    return figure
