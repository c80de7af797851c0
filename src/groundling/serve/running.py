"""Listen, and serve until a signal."""

import logging
import signal
import socket
from typing import TYPE_CHECKING

from groundling.errors import InputError, missing_extra
from groundling.guard import Search
from groundling.serve.settings import Access, Limits

if TYPE_CHECKING:
    from groundling.scoring import Monitor

try:
    import fastapi  # noqa: F401
    import prometheus_client  # noqa: F401
    import uvicorn
except ImportError as error:
    raise missing_extra(error.name or "fastapi", "serve") from None


logger = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads. Connections are refused until it listens."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise InputError(
            f"Can't listen on {host}, port {port}: {error.strerror}. Try another --port or --host."
        ) from None
    return bound


def serve_on(
    bound: socket.socket,
    monitor: "Monitor",
    name: str | None,
    access: Access,
    limits: Limits,
    search: Search | None,
    thinking: bool | None,
) -> None:
    """SIGTERM or Ctrl-C lets what is running finish. A second Ctrl-C doesn't wait."""
    from groundling.serve.app import build_app
    from groundling.serve.service import Service

    service = Service(monitor._setup, name or monitor._model.name, limits, search, thinking)
    app, host = build_app(service, access), access.host
    bound.listen()
    address = f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"
    logger.info("Serving %s. The page is at %s, the API at %s/v1", service.name, address, address)
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", server_header=False, ws="none")
    )
    # uvicorn raises the signal again when it is done, which would hide a clean exit.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, server.handle_exit)
    server.run([bound])
