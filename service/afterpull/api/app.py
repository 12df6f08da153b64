"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_swagger import patch_fastapi  # type: ignore[import-untyped]
from starlette.exceptions import HTTPException

from ..operations.worker import Worker
from ..schema.problems import MEDIA_TYPE, Problem, explain, internal
from ..stats.gauges import Gauges
from . import decisions, experiments, monitoring
from .access import Access
from .gate import Gate

_HTTP_KINDS = {404: "not_found", 405: "method_not_allowed"}


def create_app(worker: Worker, access: Access) -> Gate:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with worker.running():
            yield

    app = _Api(
        title="afterpull",
        summary="A decision service for bandits whose real reward comes late",
        version=version("afterpull"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((Problem, RequestValidationError, HTTPException, Exception), _answer_error),
    )
    app.state.worker, app.state.gauges = worker, Gauges(worker)
    for module in (decisions, experiments, monitoring):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=monitoring.WEB / "static"))
    # Swagger's files come from a package, so /docs works with no network.
    patch_fastapi(
        app, title="afterpull", redirect_from_root_to_docs=False, swagger_ui_parameters={"validatorUrl": None}
    )
    return Gate(app, worker, access)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Keys are checked in the gate, where FastAPI cannot see them."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


async def _answer_error(request: Request, error: Exception) -> Response:
    problem, headers = error if isinstance(error, Problem) else internal(), {}
    if isinstance(error, RequestValidationError):
        problem = Problem("invalid", explain({**item, "loc": item["loc"][1:]} for item in error.errors()))
    elif isinstance(error, HTTPException):
        kind = _HTTP_KINDS.get(error.status_code, "bad_request")
        problem, headers = Problem(kind, f"{error.detail}. /docs lists the routes."), dict(error.headers or {})
    return JSONResponse(problem.document(), problem.status, problem.headers() | headers, MEDIA_TYPE)
