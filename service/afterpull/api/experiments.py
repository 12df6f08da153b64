"""The routes that define experiments and read from them."""

import asyncio
from io import BytesIO
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Header, Path, Query, Request, Response
from typing_extensions import TypedDict

from ..operations.define import definition_of
from ..operations.export import CURSOR
from ..operations.rows import MEDIA_TYPES, RowPage, rows_of, write_rows
from ..schema import limits
from ..schema.definition import Definition, ExperimentName
from ..schema.stats import History, Stats
from ..stats.analysis import Analysis
from ..stats.figures import stats_of
from ..stats.history import history_of
from ..storage.experiment import Experiment
from . import examples
from .routing import WITH_A_BODY, TheWorker, answers, documented

Name = Annotated[ExperimentName, Path(examples=["ads"])]
IfMatch = Annotated[str | None, Header(description="Act only if the experiment still has this ETag.")]

router = APIRouter(prefix="/experiments", tags=["Experiments"])


class Described(Definition):
    name: str


class Listing(TypedDict):
    experiments: list[Described]


def _described(experiment: Experiment) -> Described:
    return Described(name=experiment.name, **experiment.definition.known_fields())


@router.get("", responses=documented({"experiments": [examples.EXPERIMENT]}))
async def list_experiments(worker: TheWorker) -> Listing:
    return {"experiments": [_described(listed.experiment) for listed in await worker.read_all()]}


@router.put(
    "/{name}",
    responses=documented(examples.DEFINITION, "conflict", "precondition_failed", *WITH_A_BODY)
    | answers(examples.DEFINITION, 201),
)
async def put_experiment(
    name: Name, body: Definition, worker: TheWorker, response: Response, if_match: IfMatch = None
) -> Definition:
    """Create an experiment (201), or change its arms, explore_floor, holdout or retention_seconds (200)."""
    experiment, created = await worker.define(name, body, if_match)
    response.status_code, response.headers["etag"] = 201 if created else 200, experiment.etag
    return definition_of(experiment)


@router.get("/{name}", responses=documented(examples.DEFINITION, "unknown_experiment"))
async def get_experiment(name: Name, worker: TheWorker, response: Response) -> Definition:
    """The whole definition, ready to be changed and sent back."""
    experiment = (await worker.read(name)).experiment
    response.headers["etag"] = experiment.etag
    return definition_of(experiment)


@router.delete("/{name}", status_code=204, responses=documented(None, "unknown_experiment", "precondition_failed"))
async def delete_experiment(name: Name, worker: TheWorker, if_match: IfMatch = None) -> None:
    """Delete the experiment, its totals and its pulls."""
    await worker.delete(name, if_match)


@router.get("/{name}/stats", responses=documented(examples.STATS, "unknown_experiment"))
async def get_stats(name: Name, worker: TheWorker) -> Stats:
    """Counts, estimates, the verdict and warnings, with every acknowledged write."""
    return await asyncio.to_thread(stats_of, Analysis(await worker.snapshot(name)))


@router.get("/{name}/history", responses=documented(examples.HISTORY, "unknown_experiment"))
async def get_history(name: Name, worker: TheWorker) -> History:
    """Each arm's pulls and rates over time. Older periods are longer, so the size stays bounded."""
    return await asyncio.to_thread(history_of, Analysis(await worker.snapshot(name)))


@router.get("/{name}/pulls", response_model=RowPage, responses=documented(examples.PULLS, "unknown_experiment"))
async def get_pulls(
    name: Name,
    worker: TheWorker,
    request: Request,
    after: Annotated[str | None, Query(pattern=CURSOR, description="`next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=limits.EXPORT_PAGE)] = 1_000,
    format: Literal["json", "csv", "jsonl", "parquet"] = "json",
) -> Response:
    """A page of the retained pulls. In every format, the `Link` header leads to the next page."""
    retained = await worker.retained(name, after, limit)

    def render() -> bytes:
        if format == "json":
            return orjson.dumps({"pulls": rows_of(retained), "next": retained.next})
        write_rows([rows_of(retained)], format, file := BytesIO())
        return file.getvalue()

    link = {"link": f'<?{request.url.include_query_params(after=retained.next).query}>; rel="next"'}
    media_type = MEDIA_TYPES.get(format, "application/json")
    return Response(await asyncio.to_thread(render), media_type=media_type, headers=link if retained.next else None)
