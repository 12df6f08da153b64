"""Arrays and a little JSON in one cell: numpy's .npz, which is read without unpickling anything."""

from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np
import orjson

_WORDS = "words"


def pack(words: object, arrays: dict[str, Any], *, compress: bool = False) -> bytes:
    save = np.savez_compressed if compress else np.savez
    save(file := BytesIO(), **{_WORDS: np.frombuffer(orjson.dumps(words), np.uint8), **arrays})
    return file.getvalue()


def unpacked_size(stored: bytes) -> int:
    with ZipFile(BytesIO(stored)) as archive:
        return sum(it.file_size for it in archive.infolist())


def unpack(stored: bytes) -> tuple[Any, dict[str, Any]]:
    with np.load(BytesIO(stored)) as file:
        arrays = dict(file)
    return orjson.loads(arrays.pop(_WORDS).tobytes()), arrays
