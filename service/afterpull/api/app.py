"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ..schema.problems import MEDIA_TYPE, Problem, internal, invalid
from ..stats.gauges import Gauges
from ..worker.worker import Worker
from . import decisions, experiments, imports, monitoring, ofrep
from .access import Access, role_needed, unauthorized, wrong_role
from .gate import Gate
from .keys import Role

_MODULES = (experiments, decisions, ofrep, imports, monitoring)
_INTRODUCTION = """
An *experiment* chooses among *arms*, such as ads. Each showing of an arm is a *pull*. A pull can earn a *short* reward
at once, such as a click, and a *long* one later, such as a purchase.

Create the experiment `ads`, select an arm, post its two rewards, and read the stats. The examples work as they are, in
that order, except for the `pull_id`: replace it with one that `/select` gave you. On the `/docs` page, that is done
for you. An import's id comes from `afterpull import`. The [dashboard](dashboard) shows the result.

If the service has keys, press **Authorize** and paste one. Each route says which it needs.

| key | is for | may |
|---|---|---|
| client | your backend | select, and post rewards |
| reader | people and monitoring | read definitions, stats, previews, exports and metrics |
| admin | deployments | do all of that, and create, change and delete experiments |

Every error has a `detail` that names its cause and the remedy. Programs should match on its `type`, and on
its `field` where one field of the request is at fault.
"""
_TAGS = [
    {"name": "Decisions", "description": "What a backend calls for each visitor."},
    {"name": "Experiments", "description": "Defining experiments, and reading from them."},
    {"name": "OpenFeature", "description": "A select as the evaluation of a flag, for OpenFeature's providers."},
    {"name": "Imports", "description": "Logs that give an experiment a head start."},
    {"name": "Operations", "description": "For probes and for Prometheus."},
]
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
        description=_INTRODUCTION,
        openapi_tags=_TAGS,
        lifespan=lifespan,
        docs_url=None,
        redirect_slashes=False,  # the gate does it, with an address that holds behind a proxy
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((Problem, RequestValidationError, HTTPException, Exception), _answer_error),
    )
    app.state.worker, app.state.gauges = worker, Gauges(worker)
    for module in _MODULES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=monitoring.WEB / "static"))
    # Swagger's files come from a package, so /docs works with no network.
    app.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
    return Gate(app, worker, access)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Keys are checked in the gate, where FastAPI cannot see them."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        for path, routes in document["paths"].items():
            for method, route in routes.items():
                if role := role_needed(method.upper(), path):
                    route["description"] = f"{route.get('description', '')}\n\nKey: **{role}**.".lstrip()
                    _name_the_role(route["responses"], role)
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


def _name_the_role(responses: dict[str, Any], role: Role) -> None:
    for problem in (unauthorized(role), wrong_role(["reader" if role == "client" else "client"], role)):
        ((media_type, content),) = responses[str(problem.status)]["content"].items()
        if media_type == MEDIA_TYPE:
            content["examples"] = {problem.kind: {"value": problem.document()}}
        else:
            content["example"] = ofrep.failure("ads", problem)[1]


def _allowed(path: str) -> str:
    routes = [route for module in _MODULES for route in module.router.routes if isinstance(route, APIRoute)]
    methods = {method for route in routes if route.path_regex.match(path) for method in route.methods or ()} or {"GET"}
    return ", ".join(sorted(methods | {"HEAD"} if "GET" in methods else methods))


async def _answer_error(request: Request, error: Exception) -> Response:
    problem, headers = error if isinstance(error, Problem) else internal(), {}
    if isinstance(error, RequestValidationError):
        problem = invalid([{**item, "loc": item["loc"][1:]} for item in error.errors()])
    elif isinstance(error, HTTPException):
        kind = _HTTP_KINDS.get(error.status_code, "bad_request")
        problem, headers = Problem(kind, f"{error.detail}. /docs lists the routes."), dict(error.headers or {})
        if kind == "method_not_allowed":
            headers = {"allow": _allowed(request.scope["path"])}
    return JSONResponse(problem.document(), problem.status, problem.headers() | headers, MEDIA_TYPE)
