"""The routes for probes, Prometheus and the dashboard's page."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse, RedirectResponse

from .routing import TheKey, TheWorker, answers, problems

WEB = Path(__file__).parent.parent / "web"
_OWN_CONTENT_ONLY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
_METRICS_EXAMPLE = {"content": {"text/plain": {"example": 'afterpull_pulls_total{arm="b",experiment="ads"} 5000.0'}}}

router = APIRouter(tags=["Operations"])


@router.get("/healthz", responses=answers({"status": "ok"}), openapi_extra={"security": []})
async def health() -> dict[str, str]:
    """The process is alive. The store is not asked, so its outage restarts nothing."""
    return {"status": "ok"}


@router.get("/readyz", responses=answers({"status": "ready"}) | problems("unavailable"), openapi_extra={"security": []})
async def readiness(worker: TheWorker) -> dict[str, str]:
    """The store answers."""
    await worker.check_ready()
    return {"status": "ready"}


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=problems("unauthorized", "forbidden") | {200: _METRICS_EXAMPLE},
)
async def metrics(worker: TheWorker, key: TheKey, request: Request) -> Response:
    """Prometheus metrics, summed over this server's workers. A limited key gets only those of its experiments."""
    text = b"" if key.is_limited else await asyncio.to_thread(worker.metrics.render)
    text += await request.app.state.gauges.render(key.reaches)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get("/dashboard", include_in_schema=False)
async def dashboard() -> Response:
    return FileResponse(WEB / "static/dashboard.html", headers={"content-security-policy": _OWN_CONTENT_ONLY})


@router.get("/docs", include_in_schema=False)
async def docs() -> Response:
    return FileResponse(WEB / "static/docs.html")


@router.get("/", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("dashboard")
