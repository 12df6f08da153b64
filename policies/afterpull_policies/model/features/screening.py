"""Which terms are worth a place in the regression, and which features of arms cannot be of use."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ...arrays import Floats, Ints, sums_by
from ...evidence.contexts import ContextTable
from ...evidence.features import ARM_NAME, Feature
from ..context.screening import Flaw, FlawKind
from .shrinkage import shrinkage_of
from .terms import Part, Rows, Term, sizes_of

SLOT, STEP, PERIOD = (Feature(name, is_number=False, side="offer") for name in ("slot", "step", "period"))
TIMES = [(Part(STEP),), (Part(PERIOD),)]
LEAST_LOG_ODDS = -1.5  # for a term to stay
_MOST_ADDED, _MOST_CROSSES = 12, 32
_MOST_TESTED = 8_000_000  # rows × terms. Each fit tests others
_TERMS_ON, _MOST_CHANCE = 3.0, 0.7  # how many terms of a kind are expected to matter, beforehand
_CROSS_CHANCE, _OFFER_CHANCE = 0.15, 0.05

_FEWEST_JUDGED = 100  # arms, or pulls
_MOSTLY_DISTINCT = 0.9
_SMALLEST_ID = 100_000
_YEAR_2001, _YEAR_2065 = 1e9, 3e9


class Terms:
    """All that some features allow, each with its prior chance to matter."""

    def __init__(self, features: Sequence[Feature]) -> None:
        parts = {side: _parts(features, side) for side in ("arm", "visitor", "offer")}
        named = [part for part in parts["arm"] if part.feature != ARM_NAME]
        kinds: list[tuple[list[Term], float]] = [
            ([(part,) for part in named], _MOST_CHANCE),
            ([(part,) for part in parts["visitor"]], _CROSS_CHANCE),
            ([(part,) for part in parts["offer"]], _OFFER_CHANCE),
            (list(product(parts["arm"], parts["visitor"])), _CROSS_CHANCE),
        ]
        self.chances = {term: min(_TERMS_ON / len(terms), most) for terms, most in kinds for term in terms}
        self.chances |= dict.fromkeys([*TIMES, (Part(SLOT),)], _MOST_CHANCE)
        # A number and its median may matter only together, where no test of either would find them.
        medians = [(it,) for it in parts["offer"] if it.is_line]
        # These are always in, so that a new arm is ranked by all that there is to say for a feature.
        self.lasting: list[Term] = [
            *TIMES,
            (Part(SLOT),),
            *((it,) for it in named if it.is_line == it.feature.is_number),
            *medians,
        ]

    def worth_adding(
        self, rows: Rows, present: Sequence[Term], surplus: Floats, expected: Floats, rng: np.random.Generator
    ) -> dict[Term, Floats]:
        """Those that explain much of each row's `surplus` of events, with their weights' prior variances."""
        others = [term for term in self.chances if term not in set(present)]
        found = []
        for at in rng.permutation(len(others))[: _MOST_TESTED // rows.count].tolist():
            term, sizes = others[at], sizes_of(others[at], rows.scales)
            column, value = rows.entries(term, sizes)
            score, information = (
                sums_by(column, it, math.prod(sizes) + 1) for it in (surplus * value, expected * value**2)
            )
            information[-1] = 0
            if (shrinkage := shrinkage_of(score, information, self.chances[term])).log_odds > LEAST_LOG_ODDS + 1:
                found.append((-shrinkage.log_odds, term, shrinkage.variance))
        room, added = _MOST_CROSSES - sum(len(term) > 1 for term in present), dict[Term, Floats]()
        for _, term, variance in sorted(found, key=lambda it: it[:2]):
            if len(added) < _MOST_ADDED and (len(term) == 1 or room > 0):
                added[term], room = variance, room - (len(term) > 1)
        return added


def is_timeless(term: Term) -> bool:
    return term not in TIMES


def flaws_of_arms(table: ContextTable, pulls: Ints) -> list[Flaw]:
    """`pulls` are the rows of the table that are those of pulls."""
    features = [it for it in table.features if it.side == "arm" and it != ARM_NAME]
    flaws = [
        Flaw(name, "mixed_types", "arm") for name, count in Counter(it.name for it in features).items() if count > 1
    ]
    one_of_each = pulls[np.unique(table.column(ARM_NAME)[pulls], return_index=True)[1]]
    for feature in features:
        column = table.column(feature)
        kinds = (kind for rows in (pulls, one_of_each) for kind in _flaws(column[rows], is_number=feature.is_number))
        flaws += [Flaw(feature.name, kind, "arm") for kind in sorted(kinds)[:1]]
    return flaws


def _flaws(values: Floats, *, is_number: bool) -> Iterator[FlawKind]:
    if len(values := values[~np.isnan(values)]) < _FEWEST_JUDGED:
        return
    distinct = np.unique(values)
    if is_number and len(distinct) > 2:
        in_seconds = distinct[[0, -1], None] / [1, 1e3, 1e6, 1e9]
        if ((in_seconds > _YEAR_2001) & (in_seconds < _YEAR_2065)).all(axis=0).any():
            yield "clock"
    is_like_id = not is_number or ((distinct % 1 == 0).all() and np.abs(distinct).min() >= _SMALLEST_ID)
    if is_like_id and len(distinct) > _MOSTLY_DISTINCT * len(values):
        yield "large_numbers" if is_number else "identifier"  # the first may be an id, or a price in millionths


def _parts(features: Sequence[Feature], side: str) -> list[Part]:
    return [Part(it, is_line) for it in features if it.side == side for is_line in (False, True)[: 1 + it.is_number]]
