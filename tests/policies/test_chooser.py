"""What holds for every policy in the catalog."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from afterpull.offline.simulating import environment_of
from afterpull_policies.decide.chooser import Chooser, Progress
from afterpull_policies.decide.decision import Decision
from afterpull_policies.decide.policy import State
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.decide.sweep import Sweep
from afterpull_policies.offline.calendar import Calendar
from afterpull_policies.offline.simulator import Simulator
from tests.harness import evidence


@pytest.fixture(scope="module")
def some_evidence():
    simulator = Simulator(environment_of("heavy-tail"), "uniform", runs=1, seed=0, table=True)
    next(step for step in simulator.stretches() if step.first_round > 300)
    return simulator.evidence()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("eligible", [None, np.arange(10)[None] % 3 == 0])
def test_a_propensity_is_how_often_the_arm_is_drawn(policy, eligible, some_evidence):
    chooser = Chooser(POLICIES[policy], State.initial(1, 10), np.random.default_rng(0))
    chooser.observe(some_evidence)
    arms, propensities = (part[0] for part in chooser.draw(40_000, Decision(eligible)))
    assert np.abs(np.bincount(arms, minlength=10)[arms] / len(arms) - propensities).max() < 0.01
    assert eligible is None or eligible[0, arms].all()


@given(st.lists(st.integers(1, 12), min_size=1, max_size=20))
def test_however_pulls_are_batched_each_sweep_has_every_arm_once(counts):
    arms = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0]], dtype=bool)
    sweep, rng, taken = Sweep(3, 5), np.random.default_rng(0), []
    for count in counts:
        if (sweep.left < count).any():
            sweep.line_up(count, arms / arms.sum(axis=1, keepdims=True), rng)
        taken.append(sweep.take(count))
    for marked, pulls in zip(arms, np.hstack(taken), strict=True):
        whole = pulls[: len(pulls) // marked.sum() * marked.sum()].reshape(-1, marked.sum())
        assert (np.sort(whole) == np.flatnonzero(marked)).all()


@given(st.lists(st.tuples(st.sampled_from([1, 1, 7, 40, 5000]), st.lists(st.floats(1, 9000), max_size=5)), max_size=60))
def test_the_calendar_hands_each_event_over_when_it_is_due(steps):
    calendar, waiting, step = Calendar(rows=1), [], 0
    for leap, delays in steps:
        waiting += (events := [step + delay for delay in delays])
        calendar.push(np.array([events]))
        step += leap
        assert sorted(calendar.pop(step)[0]) == sorted(due for due in waiting if due <= step)
        waiting = [due for due in waiting if due > step]


def test_a_plain_draw_is_the_same_as_any_other():
    one, other = (Chooser(POLICIES["uniform"], State.initial(1, 7), np.random.default_rng(0)) for _ in range(2))
    for chooser in (one, other):
        chooser.observe(evidence(served=[5] * 7, pulls=[5] * 7))
    assert [one.draw_plain() for _ in range(50)] == list(zip(*(it[0] for it in other.draw(50)), strict=True))


@pytest.mark.parametrize(("hurried", "growth"), [(False, 0.02), (True, 0.12)])
def test_an_assessment_serves_until_the_pulls_have_grown_by(hurried, growth):
    chooser = Chooser(POLICIES["uniform"], State.initial(1, 2), np.random.default_rng(0))
    chooser.observe(evidence(served=[5000, 5000], pulls=[5000, 5000]))
    limit = 10_000 * (1 + growth)
    assert [chooser.is_stale(Progress(limit + more, 0, 0), 1, hurried=hurried) for more in (-2, 1)] == [False, True]
