"""Finding arms and putting them in order, a page at a time."""

import base64
import heapq
from typing import Literal, TypeAlias

import numpy as np
import orjson
from pydantic import TypeAdapter

from afterpull_policies.arrays import Floats, Ints

from ..schema.problems import invalid_field
from ..schema.stats import ArmPage, ArmStats
from .analysis import Analysis
from .catalog_arms import CatalogArms
from .listed_arms import listed_arms

Sort: TypeAlias = Literal["pulls", "name", "estimate", "lower", "short", "long"]
Place: TypeAlias = tuple[int, float, str]  # arms ascend by how well they match the search, their value, and their name

_BUSIEST = 100
_LAST = 1e300  # the place of an arm of which nothing is known
_CURSOR = TypeAdapter(tuple[Sort, Place])


class ListedArms:
    def __init__(self, analysis: Analysis) -> None:
        self.names, self._stats = analysis.names, listed_arms(analysis)

    def values(self, sort: str, arms: Ints) -> Floats:
        def value(arm: ArmStats) -> float | None:
            own = {"pulls": arm["pulls"], "estimate": arm["estimate"], "lower": arm["lower"]}
            return (own | {"short": arm["short"]["estimate"], "long": arm["projected_long"]["estimate"]})[sort]

        return np.array(list(map(value, self.stats(arms))), float)

    def stats(self, arms: Ints) -> list[ArmStats]:
        return [self._stats[arm] for arm in arms.tolist()]


Arms: TypeAlias = ListedArms | CatalogArms


def arms_of(analysis: Analysis) -> Arms:
    return CatalogArms(analysis) if analysis.experiment.definition.catalog else ListedArms(analysis)


def busiest(arms: Arms) -> dict[str, ArmStats]:
    found = heapq.nsmallest(_BUSIEST, _places(arms, "", "pulls"))
    return _by_name(arms, found)


def page_of(analysis: Analysis, search: str, sort: Sort, limit: int, after: str | None) -> ArmPage:
    last, arms = _place_in(after, sort) if after else None, arms_of(analysis)
    places = _places(arms, search, sort)
    following = [(place, at) for place, at in places if last is None or place > last]
    page = heapq.nsmallest(limit, following)
    cursor = base64.urlsafe_b64encode(orjson.dumps((sort, page[-1][0]))) if len(following) > limit else None
    return {
        "arms": [{"arm": name, **its} for name, its in _by_name(arms, page).items()],
        "total": len(places),
        "next": cursor.decode() if cursor else None,
    }


def _by_name(arms: Arms, found: list[tuple[Place, int]]) -> dict[str, ArmStats]:
    numbers = [at for _, at in found]
    return dict(zip((arms.names[at] for at in numbers), arms.stats(np.array(numbers, int)), strict=True))


def _places(arms: Arms, search: str, sort: Sort) -> list[tuple[Place, int]]:
    """Of each arm that is found, with its number. The exact name is first, then that name in another case."""
    wanted = search.casefold()
    found = [at for at, name in enumerate(arms.names) if wanted in name.casefold()]
    values = np.zeros(len(found)) if sort == "name" else -arms.values(sort, np.array(found, int))
    names = [arms.names[at] for at in found]
    mismatches = ((name != search) + (name.casefold() != wanted) for name in names)
    places = zip(mismatches, np.nan_to_num(values, nan=_LAST).tolist(), names, strict=True)
    return list(zip(places, found, strict=True))


def _place_in(cursor: str, sort: Sort) -> Place:
    try:
        its_sort, place = _CURSOR.validate_json(base64.urlsafe_b64decode(cursor))
    except ValueError:
        raise invalid_field("after", "this is not the `next` of a page of arms.") from None
    if its_sort != sort:
        raise invalid_field("after", f"this cursor is from a page with sort={its_sort}.")
    return place
