"""Listen, and serve until a signal."""

import gc
import logging
import math
import signal
import socket
import sys
from typing import TYPE_CHECKING

from groundling.errors import InputError, missing_extra
from groundling.guards.settings import Search
from groundling.serve.log import ExchangeLog
from groundling.serve.settings import Access, Limits

if TYPE_CHECKING:
    from groundling.monitor import Monitor
    from groundling.serve.gateway import Gateway
    from groundling.serve.recorder import Sinks
    from groundling.serve.service import Service

try:
    import fastapi  # noqa: F401
    import opentelemetry.sdk  # noqa: F401
    import prometheus_client  # noqa: F401
    import uvicorn
except ImportError as error:
    raise missing_extra(error.name or "fastapi", "serve") from None


logger = logging.getLogger(__name__)

_SWITCH_SECONDS = 0.0002  # so that a thread on a huge text doesn't keep Python from the others


def bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads. Connections are refused until it listens."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    # On Windows, SO_REUSEADDR would let a second server take the same port.
    reuse = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
    bound.setsockopt(socket.SOL_SOCKET, reuse, 1)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise InputError(
            f"Can't listen on {host}, port {port}: {error.strerror}. Try another --port or --host."
        ) from None
    return bound


def sinks_for(log: ExchangeLog | None, exports_text: bool = False) -> "Sinks":
    from groundling.serve.metrics import Metrics
    from groundling.serve.recorder import Sinks
    from groundling.serve.telemetry import Telemetry

    return Sinks(Metrics(), log, Telemetry.from_environment(exports_text))


def service_for(
    monitor: "Monitor",
    name: str | None,
    limits: Limits,
    search: Search | None,
    thinking: bool | None,
    forwards_key: bool,
    is_scaled: bool | None = None,
) -> "Service | Gateway":
    from groundling.serve.gateway import Gateway
    from groundling.serve.service import Service
    from groundling.writers.server.client import Upstream

    # Clients with keys of their own must not learn of each other's prompts through a cache.
    setup = monitor._setup.apart(caches=not forwards_key)
    if monitor._server or not setup.has_model:
        upstream = Upstream(monitor._server.url) if monitor._server else None
        service: Service | Gateway = Gateway(
            upstream, setup, limits, search, forwards_key, is_scaled
        )
    else:
        service = Service(setup, name or setup.model.name, limits, search, thinking)
    if setup.verification:
        setup.verification.load_all()  # now, so that no reply waits for it, and /ready can tell
    return service


def serve_on(
    bound: socket.socket, service: "Service | Gateway", access: Access, sinks: "Sinks"
) -> None:
    """SIGTERM or Ctrl-C lets what is running finish, within the grace. A second doesn't wait."""
    from groundling.serve.app import build_app

    app, host = build_app(service, access, sinks, lambda: server.should_exit), access.host
    bound.listen()
    address = f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"
    logger.info("Serving %s. The page is at %s, the API at %s/v1", service.name, address, address)
    grace = math.ceil(service.limits.grace)
    server: uvicorn.Server = uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=grace,
        )
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # a search of the models' objects for garbage would stall every reply
    # uvicorn raises the signal again when it is done, which would hide a clean exit.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, server.handle_exit)
    server.run([bound])
