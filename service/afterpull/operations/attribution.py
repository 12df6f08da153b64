"""Finding the pull that a reward belongs to, when it names only the user."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from ..engine.clock import to_ms, to_text
from ..engine.draft import Cell
from ..schema import limits
from ..schema.messages import Feedback, Long, Receipt, Short, Void
from ..schema.problems import Problem, invalid_field
from ..storage.keys import TOTALS, UNATTRIBUTED_COUNT, Address, strays_from
from ..storage.units import CLICK, UNATTRIBUTED, Entry, encode_far_place, encode_place, event_cell, log_cell, unit_hash
from .eligibility import require_arm
from .feedback import apply_feedback, require_in_range
from .group import Group


class Claim(IntEnum):
    """What a shard has for a reward, from the weakest claim to the strongest."""

    NONE = auto()
    PULLED = auto()
    CLICKED = auto()
    STRAY = auto()  # the event has come before, and went to no pull
    KNOWN = auto()  # the event has come before


class Lead(NamedTuple):
    claim: Claim
    time_ms: int = 0
    address: Address | None = None


class Posted(NamedTuple):
    item: Feedback
    address: Address | None  # None if the item names a unit
    earlier: Sequence[Lead] = ()


def cells_wanted(group: Group, item: Short | Long) -> Iterator[Cell]:
    yield log_cell(unit_hash(group.experiment, str(item.unit)))
    if event := _event_cell(group, item):
        yield event


async def load_likely(group: Group, items: Iterable[Posted]) -> None:
    """In one read, what most of these items will turn out to need. Their first cells must have been loaded."""
    cells: list[Cell] = []
    for item, address, _ in items:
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


async def lead_for(group: Group, item: Short | Long) -> Lead:
    """Raises a `Problem` if the item is not valid."""
    _require_valid(group, item)
    event = _event_cell(group, item)
    known = await group.draft.get(event) if event else b""
    if known == UNATTRIBUTED:
        return Lead(Claim.STRAY)
    return Lead(Claim.KNOWN, 0, group.address_of(known)) if known else await _latest_pull(group, item)


async def attribute(group: Group, item: Short | Long, earlier: Sequence[Lead]) -> Receipt | Problem | Address:
    """`earlier` are the leads of the unit's earlier shards. Returns the pull's address if it is in one of those."""
    try:
        own = await lead_for(group, item)
        claim, _, address = max([own, *earlier], key=lambda lead: (lead.claim, lead.time_ms))
        if claim is Claim.NONE:
            group.require_sure_time()
    except Problem as problem:
        return problem
    if address is None:
        if claim is Claim.NONE:
            group.draft.change.add[TOTALS][UNATTRIBUTED_COUNT] += 1
            _remember(group, item, UNATTRIBUTED)
        return {"status": "unattributed"}
    if address.shard != group.transaction.space.shard:
        if claim is not Claim.KNOWN:
            _remember(group, item, encode_far_place(address))
        return address
    await group.draft.get(address.cell)
    return receipt_for_unit(await apply_and_index(group, address, item), address)


def receipt_for_unit(answer: Receipt | Problem, address: Address) -> Receipt | Problem:
    if not isinstance(answer, Problem):
        return {**answer, "pull_id": address.pull_id}
    return {"status": "unattributed"} if answer.kind == "unknown_pull" else answer  # its pull has just expired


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
        raise invalid_field("unit", "this experiment takes rewards by pull_id only. Set its attribution first.")
    require_in_range(group.experiment, item)
    if item.arm is not None:
        require_arm(group.experiment, item.arm, "arm")
    if item.occurred_at and to_ms(item.occurred_at) > group.now_ms + limits.CLOCK_TOLERANCE_SECONDS * 1000:
        raise invalid_field(
            "occurred_at", f"it is after now ({to_text(group.now_ms)}). Check the sender's clock and time zone."
        )


async def _latest_pull(group: Group, item: Short | Long) -> Lead:
    experiment, unit = group.experiment, unit_hash(group.experiment, str(item.unit))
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
            elif entry.slot != CLICK and (lead := await _unless_void(group, entry)):
                return lead
    for entry in sorted(candidates, key=lambda entry: (entry.slot != CLICK, -entry.time_ms)):
        if lead := await _unless_void(group, entry):
            return lead
    return Lead(Claim.NONE)


async def _unless_void(group: Group, entry: Entry) -> Lead | None:
    address = group.address_of(entry.place)
    await group.draft.get(address.cell)
    record = group.record_at(address)
    claim = Claim.CLICKED if entry.slot == CLICK else Claim.PULLED
    return Lead(claim, entry.time_ms, address) if record and not record.outcome.void else None


def _event_cell(group: Group, item: Short | Long) -> Cell | None:
    if isinstance(item, Long) and item.event_id:
        return event_cell(unit_hash(group.experiment, str(item.unit)), item.event_id)
    return None


def _remember(group: Group, item: Short | Long, place: bytes) -> None:
    """Of an order with no pull in this shard: so that a retry counts once, and a refund cannot go to a later pull."""
    if event := _event_cell(group, item):
        group.draft.put(event, place)
        group.draft.change.put[strays_from(group.now_ms)]["/".join(event)] = event[0].encode()
