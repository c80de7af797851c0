"""Web pages, each in one file that loads nothing else. Their parts are in `page/`."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

SHARED = "elements.js", "markdown.js", "messages.js", "view.js"  # the scripts of both pages


@cache
def live_page() -> str:
    script = read_parts(*SHARED, "client.js", "trace.js", "documents.js", "turn.js", "live.js")
    return f"{head('groundling', script)}{body('live.html')}<script>{script}</script></html>\n"


def head(title: str, script: str = "") -> str:
    """Its policy lets only this script and style run, whatever else might get into the page."""
    style = read_parts("style.css")
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style>\n'
    )


def body(name: str) -> str:
    return read_parts(name).replace("<!-- legend -->", read_parts("legend.html"))


def read_parts(*names: str) -> str:
    return "\n".join((files(__package__) / "page" / name).read_text("utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
