"""The bodies of the routes that `afterpull import` calls."""

from typing import Annotated, TypeAlias

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from . import limits
from .definition import Strict

EXAMPLE_ID, EXAMPLE_DIGEST = "9b1f0c52d4e87a36", "c07e41d5d1c0b7e9"
ImportId: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class Part(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"digest": EXAMPLE_DIGEST, "number": 0, "data": "UEs="}]})
    digest: ImportId = Field(description="The start of the SHA-256 of all the parts.")
    number: int = Field(ge=0, lt=limits.IMPORT_PARTS)
    data: str = Field(max_length=limits.IMPORT_PART_BYTES * 4 // 3 + 4, description="In base64.")


class NewImport(Strict):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"id": EXAMPLE_ID, "digest": EXAMPLE_DIGEST, "source": "2026.csv"}]}
    )
    id: ImportId = Field(description="The start of the SHA-256 of the log.")
    digest: ImportId
    source: str = Field(max_length=limits.ID_LENGTH, description="What people call the log.")


class Import(TypedDict):
    id: str
    source: str
    rows: int
    time: str
    key: str | None


class Upload(TypedDict):
    digest: str
    parts: int


class Imports(TypedDict):
    imports: list[Import]
    upload: Upload | None  # one that has not been finished
