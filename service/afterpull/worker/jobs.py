"""What a shard's writer is asked to do."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..feedback.applying import Posted
from ..schema.messages import Selection, Void
from ..schema.problems import unknown_experiment, unknown_pull
from ..store.experiment import Experiment
from .enquiries import Lead, Routable

Edition: TypeAlias = tuple[str, int] | None  # under which a request was routed; None while there is one shard

MISROUTED = object()  # the answer to a request that was routed under another edition than the shard's
_SEARCH_COST = 3  # of a reward by unit


class Selecting(NamedTuple):
    """Its answer has one for each request."""

    edition: Edition
    experiment: str
    requests: Sequence[Selection]
    has_guest: bool = False  # a unit that belongs to another shard, but has open pulls in this one


class Posting(NamedTuple):
    edition: Edition  # it matters only to items that name a unit
    items: list[Posted]


class Enquiry(NamedTuple):
    edition: Edition
    requests: Sequence[Routable]


class Findings(NamedTuple):
    leads: list[Lead]
    last_guest_ms: int


Job: TypeAlias = Selecting | Posting | Enquiry


def edition_of(experiment: Experiment | None) -> Edition:
    return experiment.edition if experiment and experiment.definition.shards > 1 else None


def extra_cost(job: Job) -> int:
    """So that large requests that come together do not miss the deadline together."""
    if isinstance(job, Selecting):
        return sum([len(row.candidates.arms) for it in job.requests for row in it.requests or (it,) if row.candidates])
    return _SEARCH_COST * sum(address is None for _, address in job.items) if isinstance(job, Posting) else 0


def needs_no_route(job: Job) -> bool:
    return isinstance(job, Posting) and all(posted.address for posted in job.items)


def not_found(job: Selecting | Posting) -> object:
    """The answer of a shard that has no experiment."""
    if job.edition and not needs_no_route(job):
        return MISROUTED
    if isinstance(job, Selecting):
        return unknown_experiment(job.experiment)
    return [
        unknown_pull() if address or isinstance(item, Void) else unknown_experiment(str(item.experiment))
        for item, address in job.items
    ]
