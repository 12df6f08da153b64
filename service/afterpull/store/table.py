"""The bytes of the table of evidence."""

from typing import Any

import numpy as np

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.cells import Cells
from afterpull_policies.evidence.entries import CLUSTERS
from afterpull_policies.evidence.paths import Paths
from afterpull_policies.evidence.table import Table
from afterpull_policies.evidence.timing import Timing, Watermarks

from .archive import pack, unpack


def encode_table(table: Table) -> bytes:
    cells = table.cells
    arrays: dict[str, Any] = {"periods": cells.periods, "times": cells.times, "strata": cells.strata}
    arrays |= {"keys": cells.keys, "pulls": cells.pull_sums}
    for kind, sums in cells.event_sums.items():
        arrays |= _sparse(f"events{kind}", sums)
    for signal, paths in table.paths.items():
        arrays |= {f"paths{signal}": paths.keys, f"by_path{signal}": paths.sums}
    for signal, timing in table.timings.items():
        arrays |= _sparse(f"delays{signal}", timing.delay_sums)
        arrays |= {f"bins{signal}": timing.bins, f"marks{signal}": timing.watermarks}
        arrays |= _sparse(f"uploads{signal}", timing.uploads)
    for signal, sums in table.clusters.items():
        arrays |= _sparse(f"clusters{signal}", sums)
    return pack(
        {
            "merged_at": cells.merged_at,
            "refunds_since": table.refunds_since,
            "kinds": list(cells.event_sums),
            "paths": list(table.paths),
            "signals": list(table.timings),
            "clusters": list(table.clusters),
        },
        arrays,
    )


def decode_table(stored: bytes | None, columns: int) -> Table:
    if stored is None:
        return Table.empty(1, columns)
    words, arrays = unpack(stored)
    cells = Cells(columns, *(arrays[name] for name in ("periods", "times", "strata", "keys", "pulls")))
    table, cells.merged_at = Table(cells, refunds_since=words["refunds_since"]), words["merged_at"]
    cells.event_sums = {kind: _dense(arrays, f"events{kind}", len(cells.keys), 1) for kind in words["kinds"]}
    table.paths = {signal: Paths(arrays[f"paths{signal}"], arrays[f"by_path{signal}"]) for signal in words["paths"]}
    for signal in words["signals"]:
        bins, marks = arrays[f"bins{signal}"], Watermarks(*arrays[f"marks{signal}"])
        delays = _dense(arrays, f"delays{signal}", len(bins), 1, columns)
        table.timings[signal] = Timing(bins, delays, marks, _dense(arrays, f"uploads{signal}", 1, columns))
    table.clusters = {it: _dense(arrays, f"clusters{it}", CLUSTERS, 1, columns) for it in words["clusters"]}
    return table


def _sparse(name: str, sums: Floats) -> dict[str, Any]:
    """Only the places at which some field is not 0."""
    places = np.nonzero(sums.any(axis=0))
    return {f"{name}_at": np.array(places, np.int32), name: np.array([field[places] for field in sums])}


def _dense(arrays: dict[str, Any], name: str, *shape: int) -> Floats:
    sums = np.zeros((len(arrays[name]), *shape))
    sums[:, *arrays[f"{name}_at"]] = arrays[name]
    return sums
