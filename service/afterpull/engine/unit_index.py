"""Reading and writing the unit index within one commit."""

from collections.abc import AsyncIterator, Iterable, Mapping

from ..storage.keys import Address
from ..storage.record import Record
from ..storage.units import (
    ENTRIES_PER_CHUNK,
    Entry,
    UnitLog,
    decode_log,
    encode_log,
    encode_place,
    event_cell,
    log_cell,
)
from .draft import Draft

_CHUNKS_PER_READ = 100


class UnitIndex:
    """A unit's log is expected as it was read, so two workers cannot both add to it unaware of each other."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def append(self, unit: bytes, entries: Iterable[Entry]) -> None:
        """The unit's `log_cell` must have been loaded."""
        chunks, known = decode_log(self._draft[log_cell(unit)])
        known = (*known, *entries)
        while len(known) > ENTRIES_PER_CHUNK:
            bucket, name = log_cell(unit, chunks.stop)
            self._draft.create(bucket, {name: encode_log(UnitLog(entries=known[:ENTRIES_PER_CHUNK]))})
            chunks, known = range(chunks.start, chunks.stop + 1), known[ENTRIES_PER_CHUNK:]
        self._draft.put(log_cell(unit), encode_log(UnitLog(chunks, known)))

    def latest(self, unit: bytes) -> tuple[Entry, ...]:
        """The entries that need no further read, oldest first. The unit's `log_cell` must have been loaded."""
        return decode_log(self._draft[log_cell(unit)]).entries

    async def newest_first(self, unit: bytes) -> AsyncIterator[Entry]:
        chunks, entries = decode_log(await self._draft.get(log_cell(unit)))
        for entry in reversed(entries):
            yield entry
        chunks, at_once = chunks[::-1], 2
        while cells := [log_cell(unit, chunk) for chunk in chunks[:at_once]]:
            await self._draft.load(cells)
            for cell in cells:
                for entry in reversed(decode_log(self._draft[cell]).entries):
                    yield entry
            chunks, at_once = chunks[at_once:], _CHUNKS_PER_READ

    async def forget(self, expired: Mapping[Address, Record], oldest_kept_ms: int) -> None:
        """Remove what refers to these records, whose pages are being dropped."""
        draft, units = self._draft, {record.unit for record in expired.values() if record.unit}
        events = {
            (event_cell(record.unit, reward.event_id), encode_place(address))
            for address, record in expired.items()
            for reward in record.outcome.long
            if record.unit and reward.event_id
        }
        await draft.load([*map(log_cell, units), *(cell for cell, _ in events)])
        for cell, place in events:
            if draft[cell] == place:
                draft.remove(cell)
        logs = {unit: decode_log(draft[log_cell(unit)]) for unit in units if draft[log_cell(unit)]}
        await draft.load(log_cell(unit, log.chunks.start) for unit, log in logs.items() if log.chunks)
        for unit, (chunks, entries) in logs.items():
            while chunks:
                oldest = log_cell(unit, chunks.start)
                if any(entry.time_ms >= oldest_kept_ms for entry in decode_log(await draft.get(oldest)).entries):
                    break
                draft.remove(oldest)
                chunks = chunks[1:]
            kept = UnitLog(chunks, tuple(entry for entry in entries if entry.time_ms >= oldest_kept_ms))
            if kept.chunks or kept.entries:
                draft.put(log_cell(unit), encode_log(kept))
            else:
                draft.remove(log_cell(unit))
