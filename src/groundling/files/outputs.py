"""Refuse a bad place for a result before the work, not after it."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from groundling.errors import InputError, missing_extra
from groundling.files.sources import STDIN, suffix_of, table_parts

PICTURES, PAGES = (".png", ".svg", ".pdf"), (".html", ".htm")
_OF_A_MODEL = (
    "*config.json",
    "*model*.safetensors*",
    "tokenizer.*",
    "*.jinja",
    "vocab.*",
    "merges.txt",
)


def require_writable(out: Path | None, *inputs: Path | None, flag: str = "--out") -> None:
    if out is None:
        return
    if out.exists() and not out.is_file():
        raise InputError(f"{flag} {out} isn't a file. Give a file name.")
    if any(path and _holds(path, out) for path in inputs):
        raise InputError(f"{flag} {out} would overwrite the input. Choose another name.")
    if not out.parent.is_dir():
        raise InputError(f"{flag} {out}: there is no folder {out.parent}. Create it first.")


def _holds(given: Path, out: Path) -> bool:
    """Return whether `out` is the input `given`, under any name, or a part of its table."""
    if (parts := table_parts(given)) != [given] and out.suffix == ".parquet":
        parts.append(given / out.name)  # it would be read as one next time
    with suppress(OSError, ValueError):  # there is no such file, or standard input is none
        if given == STDIN:
            return os.path.samestat(os.fstat(sys.stdin.fileno()), out.stat())
    return any(
        part.resolve() == out.resolve() or (part.exists() and out.exists() and part.samefile(out))
        for part in parts
    )


def files_behind(*names: object) -> list[Path]:
    """Return the local files of these models. A detector's name may end in `=MODEL`."""
    paths = (
        Path(str(n).partition("=")[2] or n).expanduser() for n in names if isinstance(n, str | Path)
    )
    return [
        file for path in paths for file in (path, *(f for p in _OF_A_MODEL for f in path.glob(p)))
    ]


def probe_files(*names: object) -> list[Path]:
    paths = (Path(name).expanduser() for name in names if isinstance(name, str | Path))
    return [path / "probe.safetensors" if path.is_dir() else path for path in paths]


def require_plot(
    plot: Path | None, *inputs: Path | None, formats: tuple[str, ...] = PICTURES
) -> None:
    require_writable(plot, *inputs, flag="--plot")
    if plot and plot.suffix.lower() not in formats:
        raise InputError(f"This plot's name must end in {', '.join(formats)}; {plot} doesn't.")
    if plot and plot.suffix.lower() in PICTURES and not find_spec("matplotlib"):
        raise missing_extra("matplotlib", "lab")


def require_json_lines(out: Path | None, *inputs: Path | None) -> None:
    require_writable(out, *inputs)
    if out and suffix_of(out) in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"Results are JSON Lines. Use --out {out.with_suffix('.jsonl')}.")
