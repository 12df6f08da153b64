"""The routes for imported logs. `afterpull import` calls those that add one."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Response

from ..experiments.imports import described, listing
from ..schema.imports import EXAMPLE_DIGEST, EXAMPLE_ID, Import, Imports, NewImport, Part, Upload
from ..store.keys import NOTES, UPLOADED
from .experiments import Name, refuse_unknown_parameters
from .routing import WITH_A_BODY, TheKey, TheWorker, answers, documented

router = APIRouter(
    prefix="/experiments/{name}/imports", tags=["Imports"], dependencies=[Depends(refuse_unknown_parameters)]
)

_Id = Annotated[str, Path(openapi_examples={"an id": {"value": EXAMPLE_ID}})]
_IMPORT = {"id": EXAMPLE_ID, "source": "2026.csv", "rows": 1_200_000, "time": "2027-01-01T09:00:00.000Z", "key": "ops"}
_PROBLEMS = ("unknown_experiment", "missing_parts", *WITH_A_BODY)


@router.get("", responses=documented({"imports": [_IMPORT], "upload": None}, "unknown_experiment"))
async def list_imports(name: Name, worker: TheWorker) -> Imports:
    """The logs that give the policy a head start, oldest first."""
    experiment, found = await worker.read(name, {NOTES: [UPLOADED]})
    return listing(experiment, found[NOTES])


@router.post("/parts", responses=documented({"digest": EXAMPLE_DIGEST, "parts": 1}, *_PROBLEMS))
async def add_import_part(name: Name, body: Part, worker: TheWorker) -> Upload:
    """The next part of what `afterpull import` has made of a log. It counts for nothing yet."""
    return await worker.add_import_part(name, body)


@router.post("", responses=documented(_IMPORT, *_PROBLEMS) | answers(_IMPORT, 201))
async def add_import(name: Name, body: NewImport, worker: TheWorker, key: TheKey, response: Response) -> Import:
    """Have the parts that `afterpull import` has sent count (201), unless the same log does already (200)."""
    stored, is_new = await worker.add_import(name, body, key.name)
    response.status_code = 201 if is_new else 200
    return described(stored)


@router.delete("/{id}", status_code=204, responses=documented(None, "unknown_experiment", "unknown_import"))
async def delete_import(name: Name, id: _Id, worker: TheWorker, key: TheKey) -> None:
    """The policy forgets what this log has taught it."""
    await worker.remove_import(name, id, key.name)
