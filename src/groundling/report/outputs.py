"""Refuse a bad place for a result before the work, not after it."""

from pathlib import Path

from groundling.data.files import suffix_of
from groundling.errors import InputError

PICTURES, PAGES = (".png", ".svg", ".pdf"), (".html", ".htm")


def require_writable(out: Path | None, *inputs: Path | None, flag: str = "--out") -> None:
    if out is None:
        return
    if out.exists() and not out.is_file():
        raise InputError(f"{flag} {out} isn't a file. Give a file name.")
    if any(path and path.resolve() == out.resolve() for path in inputs):
        raise InputError(f"{flag} {out} would overwrite the input. Choose another name.")
    if not out.parent.is_dir():
        raise InputError(f"{flag} {out}: there is no folder {out.parent}. Create it first.")


def require_plot(
    plot: Path | None, *inputs: Path | None, formats: tuple[str, ...] = PICTURES
) -> None:
    require_writable(plot, *inputs, flag="--plot")
    if plot and plot.suffix.lower() not in formats:
        raise InputError(f"This plot's name must end in {', '.join(formats)}; {plot} doesn't.")
    if plot and plot.suffix.lower() in PICTURES:
        import groundling.report.plots  # noqa: F401 (a missing extra fails before the work)


def require_json_lines(out: Path | None, *inputs: Path | None) -> None:
    require_writable(out, *inputs)
    if out and suffix_of(out) in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"Results are JSON Lines. Use --out {out.with_suffix('.jsonl')}.")
