"""The routes that define experiments and read from them."""

import asyncio
from io import BytesIO
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from typing_extensions import TypedDict

from ..experiments.define import Conditions, definition_of
from ..export.reading import CURSOR
from ..export.rows import MEDIA_TYPES, RowPage, rows_of, write_rows
from ..schema import limits
from ..schema.definition import Definition, ExperimentName, Patch
from ..schema.messages import BulkVoid, Changes, Preview, Probabilities, Search, Voided
from ..schema.problems import Problem
from ..schema.stats import ArmPage, History, Stats
from ..stats.analysis import Analysis
from ..stats.arms import Sort, page_of
from ..stats.figures import stats_of
from ..stats.history import history_of
from ..store.experiment import Experiment
from ..store.keys import CHANGES
from . import examples
from .routing import WITH_A_BODY, TheKey, TheWorker, answers, documented

Name = Annotated[ExperimentName, Path(examples=["ads"], openapi_examples={"ads": {"value": "ads"}})]
Condition = Annotated[str | None, Header(description="An ETag, or *.")]


async def _conditions(key: TheKey, if_match: Condition = None, if_none_match: Condition = None) -> Conditions:
    return Conditions(key.name, if_match, if_none_match)


async def refuse_unknown_parameters(request: Request) -> None:
    known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
    if unknown := sorted(request.query_params.keys() - known):
        raise Problem("invalid", f"{unknown[0][:64]}: unknown query parameter; check its spelling.")


TheTerms = Annotated[Conditions, Depends(_conditions)]

router = APIRouter(prefix="/experiments", tags=["Experiments"], dependencies=[Depends(refuse_unknown_parameters)])


class Described(Definition):
    name: str


class Listing(TypedDict):
    experiments: list[Described]


def _described(experiment: Experiment) -> Described:
    return Described(name=experiment.name, **experiment.definition.known_fields())


@router.get("", responses=documented({"experiments": [examples.EXPERIMENT]}))
async def list_experiments(worker: TheWorker, key: TheKey) -> Listing:
    """Those that the key reaches."""
    return {"experiments": [_described(it) for it in await worker.read_all() if key.reaches(it.name)]}


@router.put(
    "/{name}",
    responses=documented(examples.DEFINITION, "fixed_field", "precondition_failed", *WITH_A_BODY)
    | answers(examples.DEFINITION, 201),
)
async def put_experiment(
    name: Name, body: Definition, worker: TheWorker, response: Response, conditions: TheTerms
) -> Definition:
    """Create an experiment (201), or replace its definition (200). `If-None-Match: *` forbids the second."""
    experiment, created = await worker.put(name, body, conditions)
    response.status_code, response.headers["etag"] = 201 if created else 200, experiment.etag
    return definition_of(experiment)


@router.patch(
    "/{name}",
    responses=documented(examples.DEFINITION, "unknown_experiment", "fixed_field", "precondition_failed", *WITH_A_BODY),
)
async def patch_experiment(
    name: Name, body: Patch, worker: TheWorker, response: Response, conditions: TheTerms
) -> Definition:
    """Change only the fields that are named. Evidence and pending pulls stay."""
    experiment = await worker.patch(name, body.model_dump(exclude_unset=True), conditions)
    response.headers["etag"] = experiment.etag
    return definition_of(experiment)


@router.get("/{name}/changes", responses=documented(examples.CHANGES, "unknown_experiment"))
async def get_changes(name: Name, worker: TheWorker) -> Changes:
    """What was changed in the definition, when and with which key; oldest first."""
    logged = (await worker.read(name, {CHANGES: None})).found[CHANGES]
    return {"changes": [orjson.loads(logged[version]) for version in sorted(logged)]}


@router.post(
    "/{name}/preview", responses=documented({"probabilities": {"a": 0.1, "b": 0.9}}, "unknown_experiment", *WITH_A_BODY)
)
async def preview(name: Name, body: Preview, worker: TheWorker) -> Probabilities:
    """Each arm's probability for a visitor who is not held out. No pull is made."""
    return {"probabilities": await worker.preview(name, body)}


@router.post("/{name}/void", responses=documented({"voided": 120}, "unknown_experiment", *WITH_A_BODY))
async def void_pulls(name: Name, body: BulkVoid, worker: TheWorker) -> Voided:
    """Void the retained pulls of a span of time or of a unit, closed ones too. It is safe to repeat."""
    return {"voided": await worker.void(name, body)}


@router.get("/{name}", responses=documented(examples.DEFINITION, "unknown_experiment"))
async def get_experiment(name: Name, worker: TheWorker, response: Response) -> Definition:
    """The whole definition, ready to be changed and sent back."""
    experiment = (await worker.read(name)).experiment
    response.headers["etag"] = experiment.etag
    return definition_of(experiment)


@router.delete("/{name}", status_code=204, responses=documented(None, "unknown_experiment", "precondition_failed"))
async def delete_experiment(name: Name, worker: TheWorker, conditions: TheTerms) -> None:
    """Delete the experiment, its totals and its pulls."""
    await worker.delete(name, conditions)


@router.get("/{name}/stats", responses=documented(examples.STATS, "unknown_experiment"))
async def get_stats(name: Name, worker: TheWorker) -> Stats:
    """Counts, estimates, the verdict and warnings, with every acknowledged write."""
    return await asyncio.to_thread(stats_of, Analysis(await worker.snapshot(name, with_arms=True)))


@router.get("/{name}/arms", responses=documented(examples.ARMS, "unknown_experiment"))
async def get_arms(
    name: Name,
    worker: TheWorker,
    search: Annotated[str, Query(max_length=limits.NAME_LENGTH, description="Part of a name, in any case.")] = "",
    sort: Annotated[Sort, Query(description="Names ascend, and all else descends.")] = "pulls",
    limit: Annotated[int, Query(ge=1, le=limits.ARMS_PAGE)] = 100,
    after: Annotated[str | None, Query(description="`next` of the page before.")] = None,
) -> ArmPage:
    """A page of the arms, with the figures that stats give them."""
    analysis = Analysis(await worker.snapshot(name, with_arms=True))
    return await asyncio.to_thread(page_of, analysis, search, sort, limit, after)


@router.get("/{name}/history", responses=documented(examples.HISTORY, "unknown_experiment"))
async def get_history(name: Name, worker: TheWorker) -> History:
    """Each arm's pulls and rates over time. Older periods are longer, so the size stays bounded."""
    return await asyncio.to_thread(history_of, Analysis(await worker.snapshot(name)))


@router.post(
    "/{name}/pulls/search",
    response_model=RowPage,
    responses=documented(examples.PULLS, "unknown_experiment", *WITH_A_BODY),
)
async def search_pulls(name: Name, body: Search, worker: TheWorker) -> Response:
    """A unit's retained pulls, or one pull. Each row's `reason` says what chose its arm."""
    found = await worker.search(name, body)
    page = await asyncio.to_thread(lambda: orjson.dumps({"pulls": rows_of(found), "next": found.next}))
    return Response(page, media_type="application/json")


_PAGES_OF_PULLS = documented(examples.PULLS, "unknown_experiment", "cursor_expired")
_PAGES_OF_PULLS[200]["content"] |= {media_type: {} for media_type in MEDIA_TYPES.values()}


@router.get("/{name}/pulls", response_model=RowPage, responses=_PAGES_OF_PULLS)
async def get_pulls(
    name: Name,
    worker: TheWorker,
    request: Request,
    after: Annotated[str | None, Query(pattern=CURSOR, description="`next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=limits.EXPORT_PAGE)] = 1_000,
    format: Literal["json", "csv", "jsonl", "parquet"] = "json",
    settled: Annotated[bool, Query(description="Closed pulls only, with a cursor that can be resumed.")] = False,
) -> Response:
    """A page of the retained pulls. In every format, the `Link` header leads to the next page."""
    retained = await worker.retained(name, after, limit, settled)

    def render() -> bytes:
        if format == "json":
            return orjson.dumps({"pulls": rows_of(retained), "next": retained.next})
        write_rows([rows_of(retained)], format, file := BytesIO())
        return file.getvalue()

    link = {"link": f'<?{request.url.include_query_params(after=retained.next).query}>; rel="next"'}
    media_type = MEDIA_TYPES.get(format, "application/json")
    return Response(await asyncio.to_thread(render), media_type=media_type, headers=link if retained.next else None)
