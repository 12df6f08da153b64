"""The table of evidence."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from afterpull_policies.evidence.entries import ALL_ARMS, MIXED_OFFERS, NO_SLOT, Pulls
from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.table import Table
from tests.harness import assert_same_table

RULES = Rules(window=64)


def add_pulls(table, times, offer=ALL_ARMS, slot=NO_SLOT, arm=0):
    times = np.array(times, dtype=float)
    offer, slot, arm, run = np.broadcast_arrays(offer, slot, arm, np.zeros(len(times), int))
    table.add_pulls(Pulls(times, RULES.step(times), offer, slot, arm, run, np.ones(len(times))), RULES)


@given(st.lists(st.tuples(st.integers(0, 400), st.floats(0, 1)), min_size=1, max_size=30))
def test_it_is_the_same_whenever_it_is_merged_however_late_a_pull_is_added_and_in_however_many_parts(events):
    (eager, lazy, summed), now, times = (Table.empty(1, 1) for _ in range(3)), 0, []
    for wait, share_of_now in events:
        eager.merge(now := now + wait, RULES)
        times.append(round(now * share_of_now))
        add_pulls(eager, times[-1:])
        add_pulls(part := Table.empty(1, 1), times[-1:])
        part.merge(now, RULES)
        summed.absorb(part)
    add_pulls(lazy, times)
    lazy.merge(now, RULES)
    assert_same_table(eager, lazy)
    assert_same_table(summed, lazy)


def test_periods_stay_few_and_lose_no_pull():
    table = Table.empty(1, 1)
    for start in range(0, 1_000_000, 10_000):
        add_pulls(table, np.arange(start, start + 10_000, 10))
        table.merge(start + 10_000, RULES)
    assert len(table.cells.periods) < 170 and table.cells.sums.pulls.sum() == 100_000


def test_a_step_tells_only_so_many_sets_of_arms_apart():
    add_pulls(table := Table.empty(1, 10), np.zeros(500), offer=np.arange(500) + 2)
    pulls, offers = table.cells.sums.pulls[:, 0], table.cells.stratum_offers[table.cells.stratum]
    assert (np.count_nonzero(pulls), pulls[offers == MIXED_OFFERS].sum()) == (65, 500 - 64)


def test_it_has_no_more_cells_than_pulls():
    add_pulls(table := Table.empty(1, 1000), np.arange(500), slot=np.arange(500) % 50 + 1, arm=np.arange(500) * 2)
    assert len(table.cells.keys) == 1 + 500
