"""The nodes of the B-tree in which a unit's keys are kept."""

import zlib
from typing import NamedTuple

from .keys import UNITS

NAME_BYTES = 8
_BUCKET_DIGITS = 3
_RAW_DEFLATE = -10  # a pull's two keys differ in two bytes, so the second takes almost no room


class Node(NamedTuple):
    """A leaf has only keys. Otherwise each key is where a child begins, and the first one means nothing."""

    keys: list[bytes]
    children: list[bytes] | None = None


def cell_of(name: bytes) -> tuple[str, str]:
    """A root is named by its unit's hash, and any other node at random."""
    digits = name.hex()
    return UNITS + digits[:_BUCKET_DIGITS], digits[_BUCKET_DIGITS:]


def encode(node: Node) -> bytes:
    items = node.keys if node.children is None else map(bytes.__add__, node.keys, node.children)
    body = b"".join([len(item).to_bytes() + item for item in items])
    return zlib.compress(bytes([node.children is not None]) + body, 1, _RAW_DEFLATE)


def decode(stored: bytes) -> Node:
    if not stored:
        return Node([])
    body, items, at = zlib.decompress(stored, _RAW_DEFLATE), [], 1
    while at < len(body):
        items.append(body[at + 1 : (at := at + 1 + body[at])])
    return Node([it[:-NAME_BYTES] for it in items], [it[-NAME_BYTES:] for it in items]) if body[0] else Node(items)
