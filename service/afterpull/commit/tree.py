"""Sorted sets of keys as B-trees in cells, so that a lookup costs about the same in a large set as in a small one."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

from ..store import nodes
from ..store.nodes import NAME_BYTES, Node, cell_of
from .draft import Draft
from .transaction import StaleError

MOST_KEYS = 64  # in a node
_READ_AHEAD = 16  # nodes


class Trees:
    """Reads the trees as they were before the draft, and rewrites each at most once.

    Two workers conflict only where they use the same leaf. A node that splits is replaced by new ones, so a leaf that
    still exists covers at least the keys that its parent said it did. All methods may raise `NotLoadedError`.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._nodes: dict[bytes, Node] = {}

    def scan(self, root: bytes, start: bytes, stop: bytes, *, reverse: bool, rely: bool) -> Iterator[bytes]:
        """The keys with start <= key < stop. With `rely`, the commit fails if those that were read have changed."""

        def under(name: bytes) -> Iterator[bytes]:
            keys, children = self._node(name, root)
            if children is None:
                if rely:
                    self._draft.rely_on(cell_of(name))
                found = keys[bisect_left(keys, start) : bisect_left(keys, stop)]
                yield from reversed(found) if reverse else found
                return
            covering = children[bisect_right(keys, start, 1) - 1 : bisect_left(keys, stop, 1)]
            covering = covering[::-1] if reverse else covering
            for number, child in enumerate(covering):
                if number % _READ_AHEAD == 2:  # the scan is a long one
                    self._draft.require(map(cell_of, covering[number : number + _READ_AHEAD]))
                yield from under(child)

        return under(root)

    def rewrite(self, root: bytes, changes: Mapping[bytes, bool]) -> None:
        """`changes` says of some keys whether they are to be present."""
        keys = sorted(changes)
        self._reach(root, keys)
        node = self._changed(root, keys, changes)
        while len(node.keys) > MOST_KEYS:
            node = Node(*self._split(node))
        self._store(root, node)

    def _reach(self, root: bytes, keys: list[bytes]) -> None:
        """Read the nodes on the way to the keys, a level at a time, before any is written."""
        level = [(root, keys)]
        while level := [part for name, its in level for part in _parts(self._node(name, root), its) if part[1]]:
            self._draft.require(cell_of(name) for name, _ in level)

    def _node(self, name: bytes, root: bytes) -> Node:
        if name not in self._nodes:
            if not (stored := self._draft[cell_of(name)]) and name != root:
                raise StaleError
            self._nodes[name] = nodes.decode(stored)
        return self._nodes[name]

    def _changed(self, name: bytes, keys: list[bytes], changes: Mapping[bytes, bool]) -> Node:
        starts, children = self._nodes[name]
        if children is None:
            return Node(sorted(key for key in {*starts, *keys} if changes.get(key, True)))
        entries: list[tuple[bytes, bytes]] = []
        for start, (child, its) in zip(starts, _parts(self._nodes[name], keys), strict=True):
            if not its:
                entries.append((start, child))
            elif len((node := self._changed(child, its, changes)).keys) > MOST_KEYS:
                self._draft.remove(cell_of(child))
                part_starts, parts = self._split(node)
                entries += zip([start, *part_starts[1:]], parts, strict=True)
            else:
                self._store(child, node)
                entries += [(start, child)] * bool(node.keys)
        return Node([start for start, _ in entries], [child for _, child in entries])

    def _split(self, node: Node) -> tuple[list[bytes], list[bytes]]:
        """Stores its parts. Returns where each begins, and their names."""
        count = -(-len(node.keys) // MOST_KEYS)
        bounds = [len(node.keys) * number // count for number in range(count + 1)]
        names = [os.urandom(NAME_BYTES) for _ in range(count)]
        for name, first, end in zip(names, bounds, bounds[1:], strict=False):
            part = Node(node.keys[first:end], node.children and node.children[first:end])
            self._draft.create(cell_of(name), nodes.encode(part))
        return [node.keys[first] for first in bounds[:-1]], names

    def _store(self, name: bytes, node: Node) -> None:
        if node == self._nodes[name]:
            return
        if node.keys:
            self._draft.put(cell_of(name), nodes.encode(node))
        else:
            self._draft.remove(cell_of(name))


def _parts(node: Node, keys: list[bytes]) -> list[tuple[bytes, list[bytes]]]:
    """Each child, and those of the sorted keys that belong under it."""
    if node.children is None:
        return []
    bounds = [0, *(bisect_left(keys, start) for start in node.keys[1:]), len(keys)]
    return [(child, keys[first:end]) for child, first, end in zip(node.children, bounds, bounds[1:], strict=False)]
