"""The text of a file that a client sends, by the reader that the commands use."""

import io
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import Response

from groundling.engines.interruption import interruptibly
from groundling.errors import InputError
from groundling.files.documents import text_in
from groundling.files.sources import source_of
from groundling.json_values import Row
from groundling.serve.connection import while_connected
from groundling.serve.refusals import Refusal
from groundling.serve.requests import Upload
from groundling.serve.settings import Limits

_UNPACKED = 16  # times the limit of a body


def add_route(app: FastAPI, limits: Limits, cleanup: AsyncExitStack) -> None:
    reader = ThreadPoolExecutor(1, "groundling-documents")  # so that files hold up no answer
    cleanup.callback(reader.shutdown, wait=False, cancel_futures=True)

    @app.post("/v1/documents")
    async def read(body: Upload, request: Request) -> Response:
        """The text of a text, Markdown, HTML, PDF or Word file. Nothing is kept."""
        work = partial(_read, body, limits.body_bytes)
        return await while_connected(request, interruptibly(reader, work))


def _read(upload: Upload, most: int) -> Row:
    try:
        content = io.BytesIO(b64decode(upload.content, validate=True))
    except ValueError:
        raise Refusal("`content` isn't Base64.", param="content") from None
    with source_of(content, Path(upload.name), _UNPACKED * most) as source:
        text = text_in(source).encode(errors="replace").decode()
    if not text.strip():
        raise InputError(f"{upload.name} holds no text.")
    if len(text) > most:
        raise Refusal(f"{upload.name} has more text than a request may hold: {most} bytes.", 413)
    return {"name": upload.name, "text": text}
