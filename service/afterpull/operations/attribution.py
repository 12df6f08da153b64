"""Finding the pull that a reward belongs to, when it names only the user."""

from collections.abc import Iterable, Iterator

from ..engine.clock import to_ms, to_text
from ..engine.draft import Cell
from ..schema import limits
from ..schema.messages import Feedback, Long, Receipt, Short, Void
from ..schema.problems import Problem
from ..storage.keys import TOTALS, UNATTRIBUTED_COUNT, Address, strays_from
from ..storage.units import CLICK, UNATTRIBUTED, Entry, encode_place, event_cell, log_cell, unit_hash
from .eligibility import require_arm
from .feedback import apply_feedback, require_in_range
from .group import Group


def cells_wanted(group: Group, item: Short | Long) -> Iterator[Cell]:
    unit = unit_hash(group.experiment, str(item.unit))
    yield log_cell(unit)
    if isinstance(item, Long) and item.event_id:
        yield event_cell(unit, item.event_id)


async def load_likely(group: Group, items: Iterable[tuple[Address | None, Feedback]]) -> None:
    """In one read, what most of these items will turn out to need. Their first cells must have been loaded."""
    cells: list[Cell] = []
    for address, item in items:
        if isinstance(item, Void):
            continue
        if address is None:
            _, *events = cells_wanted(group, item)
            entries = group.units.latest(unit_hash(group.experiment, str(item.unit)))
            places = [entry.place for entry in entries[-2:]] + [group.draft[event] for event in events]
            cells += [group.address_of(place).cell for place in places if place and place != UNATTRIBUTED]
        elif (record := group.record_at(address)) and record.unit:
            event_id = item.event_id if isinstance(item, Long) else None
            cells.append(event_cell(record.unit, event_id) if event_id else log_cell(record.unit))
    await group.draft.load(cells)


async def attribute(group: Group, item: Short | Long) -> Receipt | Problem:
    experiment = group.experiment
    try:
        _require_valid(group, item)
    except Problem as problem:
        return problem
    unit = unit_hash(experiment, str(item.unit))
    event = event_cell(unit, item.event_id) if isinstance(item, Long) and item.event_id else None
    known = await group.draft.get(event) if event else b""
    if known == UNATTRIBUTED:
        return {"status": "unattributed"}
    address = group.address_of(known) if known else await _latest_pull(group, unit, item)
    if address is None:
        _note_stray(group, event)
        return {"status": "unattributed"}
    await group.draft.get(address.cell)
    if known and group.record_at(address) is None:  # its pull has just expired
        return {"status": "unattributed"}
    answer = await apply_and_index(group, address, item)
    return answer if isinstance(answer, Problem) else {**answer, "pull_id": address.pull_id}


async def apply_and_index(group: Group, address: Address, item: Feedback) -> Receipt | Problem:
    """Apply feedback, and note in the unit's log what a later search for its pulls must know of it."""
    answer = apply_feedback(group, address, item)
    if isinstance(answer, Problem) or answer["status"] != "recorded" or not (record := group.record_at(address)):
        return answer
    if record.unit and isinstance(item, Short) and item.reward > 0:
        await group.draft.get(log_cell(record.unit))
        group.units.append(record.unit, [Entry(CLICK, record.time_ms, record.arm, encode_place(address))])
    if record.unit and isinstance(item, Long) and item.event_id:
        event = event_cell(record.unit, item.event_id)
        if await group.draft.get(event) in (b"", UNATTRIBUTED):
            group.draft.put(event, encode_place(address))
    return answer


def _require_valid(group: Group, item: Short | Long) -> None:
    if group.experiment.definition.attribution is None:
        raise Problem("invalid", "unit: this experiment takes rewards by pull_id only. Set its attribution first.")
    require_in_range(group.experiment, item)
    if item.arm is not None:
        require_arm(group.experiment, item.arm, "arm")
    if item.occurred_at and to_ms(item.occurred_at) > group.now_ms + limits.CLOCK_TOLERANCE_SECONDS * 1000:
        raise Problem(
            "invalid", f"occurred_at is after now ({to_text(group.now_ms)}). Check the sender's clock and time zone."
        )


async def _latest_pull(group: Group, unit: bytes, item: Short | Long) -> Address | None:
    experiment = group.experiment
    occurred_ms = to_ms(item.occurred_at) if item.occurred_at else group.now_ms
    earliest_ms = occurred_ms - round(experiment.rules.window * 1000)
    arm = None if item.arm is None else experiment.column_of[item.arm]
    # A click itself goes to the latest pull: the latest clicked one has had its click.
    by_click = experiment.definition.attribution == "last_click" and isinstance(item, Long)
    candidates: list[Entry] = []
    async for entry in group.units.newest_first(unit):
        if entry.slot != CLICK and entry.time_ms < earliest_ms:
            break
        if earliest_ms <= entry.time_ms <= occurred_ms and arm in (None, entry.arm):
            if by_click:
                candidates.append(entry)
            elif entry.slot != CLICK and (address := await _unless_void(group, entry)):
                return address
    for entry in sorted(candidates, key=lambda entry: (entry.slot != CLICK, -entry.time_ms)):
        if address := await _unless_void(group, entry):
            return address
    return None


async def _unless_void(group: Group, entry: Entry) -> Address | None:
    address = group.address_of(entry.place)
    await group.draft.get(address.cell)
    record = group.record_at(address)
    return address if record and not record.outcome.void else None


def _note_stray(group: Group, event: Cell | None) -> None:
    """An order is remembered, so that a retry counts once and its refund cannot go to a later pull."""
    group.draft.change.add[TOTALS][UNATTRIBUTED_COUNT] += 1
    if event:
        group.draft.put(event, UNATTRIBUTED)
        group.draft.change.put[strays_from(group.now_ms)]["/".join(event)] = event[0].encode()
