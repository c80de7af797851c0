"""The application: a local model's routes or a gateway's, and what both have."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from groundling.errors import GroundlingError
from groundling.json_values import Row
from groundling.scoring.setup import Setup
from groundling.serve import local, uploads
from groundling.serve.gate import Gate
from groundling.serve.gateway import Gateway
from groundling.serve.metrics import Counting, Metrics
from groundling.serve.recorder import Sinks
from groundling.serve.refusals import Refusal, invalid
from groundling.serve.service import Service
from groundling.serve.settings import Access
from groundling.views.api import api_page
from groundling.views.pages import live_page

_UNFRAMED = {"Content-Security-Policy": "frame-ancestors 'none'"}


def build_app(
    service: Service | Gateway, access: Access, sinks: Sinks, is_stopping: Callable[[], bool]
) -> FastAPI:
    metrics, cleanup = sinks.metrics, AsyncExitStack()
    if sinks.telemetry:
        cleanup.callback(sinks.telemetry.close)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with cleanup:
            yield

    app = FastAPI(
        title="groundling",
        summary="OpenAI's routes, with a risk and a source for each token and sentence.",
        version=version("groundling"),
        docs_url=None,  # FastAPI's own pages load scripts from a CDN
        redoc_url=None,
        lifespan=lifespan,
    )
    if isinstance(service, Gateway):
        service.add_routes(app, sinks, cleanup)
    else:
        local.add_routes(service, app, sinks, cleanup)
    uploads.add_route(app, service.limits, cleanup)
    _add_information(app, metrics, service.setup)
    for kind in Refusal, GroundlingError, RequestValidationError, HTTPException, Exception:
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, access=access, limits=service.limits, is_stopping=is_stopping)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(Counting, metrics=metrics)
    return app


def _add_information(app: FastAPI, metrics: Metrics, setup: Setup) -> None:
    @app.get("/health")
    async def health() -> Row:
        """It answers as long as the server runs, and needs no key."""
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> Row:
        """200 once its models are loaded, else 503 with the cause. It needs no key."""
        if setup.verification and (cause := setup.verification.failure):
            raise Refusal(f"The verifier didn't load. {cause}", 503, code="no_verifier")
        return {"status": "ready"}

    @app.get("/metrics")
    async def measure() -> Response:
        """Counts, risks and times, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(live_page(), headers=_UNFRAMED)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(api_page(app.openapi()), headers=_UNFRAMED)


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return invalid(error.errors()[0]).response()
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. /docs lists the routes.", error.status_code).response()
    return Refusal.of(error).response()
