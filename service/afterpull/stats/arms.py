"""Finding arms and putting them in order, a page at a time."""

import base64
import heapq
import math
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

_BUSIEST = 100
_LAST = 1e300  # the place of an arm of which nothing is known
_CURSOR = TypeAdapter(tuple[Sort, float, str])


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
    return dict(zip((name for _, name, _ in found), arms.stats(np.array([at for *_, at in found], int)), strict=True))


def page_of(analysis: Analysis, search: str, sort: Sort, limit: int, after: str | None) -> ArmPage:
    last, arms = _place_in(after, sort) if after else (-math.inf, ""), arms_of(analysis)
    places = _places(arms, search, sort)
    following = [place for place in places if place[:2] > last]
    page = heapq.nsmallest(limit, following)
    stats = arms.stats(np.array([at for *_, at in page], int))
    cursor = base64.urlsafe_b64encode(orjson.dumps((sort, *page[-1][:2]))) if len(following) > limit else None
    return {
        "arms": [{"arm": name, **its} for (_, name, _), its in zip(page, stats, strict=True)],
        "total": len(places),
        "next": cursor.decode() if cursor else None,
    }


def _places(arms: Arms, search: str, sort: Sort) -> list[tuple[float, str, int]]:
    """For each arm that is found: what it is sorted by, its name and its number. The highest values come first."""
    wanted = search.casefold()
    found = [at for at, name in enumerate(arms.names) if wanted in name.casefold()]
    values = np.zeros(len(found)) if sort == "name" else -arms.values(sort, np.array(found, int))
    return list(zip(np.nan_to_num(values, nan=_LAST).tolist(), (arms.names[at] for at in found), found, strict=True))


def _place_in(cursor: str, sort: Sort) -> tuple[float, str]:
    try:
        its_sort, value, name = _CURSOR.validate_json(base64.urlsafe_b64decode(cursor))
    except ValueError:
        raise invalid_field("after", "this is not the `next` of a page of arms.") from None
    if its_sort != sort:
        raise invalid_field("after", f"this cursor is from a page with sort={its_sort}.")
    return value, name
