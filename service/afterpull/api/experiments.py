"""The routes that define experiments and read from them."""

import asyncio
from io import BytesIO
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Header, Path, Query, Request, Response
from typing_extensions import TypedDict

from ..operations.export import CURSOR
from ..operations.rows import MEDIA_TYPES, RowPage, rows_of, write_rows
from ..schema import limits
from ..schema.definition import Definition, ExperimentName
from ..schema.stats import History, Stats
from ..stats.figures import history_of, stats_of
from ..storage.experiment import Experiment
from . import examples
from .routing import TheEngine, documented

Name = Annotated[ExperimentName, Path(examples=["ads"])]
IfMatch = Annotated[str | None, Header(description="Act only if the experiment still has this ETag.")]

router = APIRouter(prefix="/experiments", tags=["Experiments"])


class Described(Definition):
    name: str


class Listing(TypedDict):
    experiments: list[Described]


def _described(experiment: Experiment) -> Described:
    return Described(name=experiment.name, **experiment.definition.model_dump())


@router.get("", responses=documented({"experiments": [examples.EXPERIMENT]}))
async def list_experiments(engine: TheEngine) -> Listing:
    return {"experiments": [_described(experiment) for experiment in await engine.experiments()]}


@router.put(
    "/{name}",
    responses=documented(examples.DEFINITION, "conflict", "precondition_failed")
    | documented(examples.DEFINITION, status=201),
)
async def put_experiment(
    name: Name, body: Definition, engine: TheEngine, response: Response, if_match: IfMatch = None
) -> Definition:
    """Create an experiment (201), or change its arms, explore_floor, holdout or retention_seconds (200)."""
    experiment, created = await engine.define(name, body, if_match)
    response.status_code, response.headers["etag"] = 201 if created else 200, experiment.etag
    return experiment.definition


@router.get("/{name}", responses=documented(examples.DEFINITION, "unknown_experiment"))
async def get_experiment(name: Name, engine: TheEngine, response: Response) -> Definition:
    """The whole definition, ready to be changed and sent back."""
    experiment = await engine.experiment(name)
    response.headers["etag"] = experiment.etag
    return experiment.definition


@router.delete("/{name}", status_code=204, responses=documented(None, "unknown_experiment", "precondition_failed"))
async def delete_experiment(name: Name, engine: TheEngine, if_match: IfMatch = None) -> None:
    """Delete the experiment, its totals and its pulls."""
    await engine.delete(name, if_match)


@router.get("/{name}/stats", responses=documented(examples.STATS, "unknown_experiment"))
async def get_stats(name: Name, engine: TheEngine) -> Stats:
    """Counts, estimates, the verdict and warnings, with every acknowledged write."""
    return await asyncio.to_thread(stats_of, await engine.snapshot(name))


@router.get("/{name}/history", responses=documented(examples.HISTORY, "unknown_experiment"))
async def get_history(name: Name, engine: TheEngine) -> History:
    """Each arm's pulls over time. Older periods are longer, so the size stays bounded."""
    return history_of(await engine.snapshot(name))


@router.get("/{name}/pulls", response_model=RowPage, responses=documented(examples.PULLS, "unknown_experiment"))
async def get_pulls(
    name: Name,
    engine: TheEngine,
    request: Request,
    after: Annotated[str | None, Query(pattern=CURSOR, description="`next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=limits.EXPORT_PAGE)] = 1_000,
    format: Literal["json", "csv", "jsonl", "parquet"] = "json",
) -> Response:
    """A page of the retained pulls. In every format, the `Link` header leads to the next page."""
    retained = await engine.retained(name, after, limit)

    def render() -> bytes:
        if format == "json":
            return orjson.dumps({"pulls": rows_of(retained), "next": retained.next})
        write_rows([rows_of(retained)], format, file := BytesIO())
        return file.getvalue()

    link = {"link": f'<?{request.url.include_query_params(after=retained.next).query}>; rel="next"'}
    media_type = MEDIA_TYPES.get(format, "application/json")
    return Response(await asyncio.to_thread(render), media_type=media_type, headers=link if retained.next else None)
