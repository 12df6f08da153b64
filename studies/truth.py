"""Whether stats are true at every age, in traffic as users send it: `python -m studies.truth [CASE ...]`.

Times are in seconds here. Each experiment is looked at again and again, and one false alarm or winner counts.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from afterpull.offline.simulating import environment_of
from afterpull_policies.decide.chooser import Chooser
from afterpull_policies.decide.policy import State
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.rules import STEP_SCALE_PER_ARM, Rules
from afterpull_policies.evidence.signals import REFUND
from afterpull_policies.inference import diagnosis
from afterpull_policies.inference.summary import Summary
from afterpull_policies.inference.verdict import judge
from afterpull_policies.model.posterior import Posterior
from afterpull_policies.offline.ledger import Batch, Ledger

from .calibration import all_rates, contest, looks, share_within_window
from .markdown import print_table
from .parallel import in_parallel

MINUTE, HOUR, DAY = 60, 3_600, 86_400
EXPERIMENTS = 200


class Case(NamedTuple):
    arms: list[dict[str, Any]]
    window: float
    pulls: np.ndarray  # their times
    looks: np.ndarray
    policy: str = "thompson"
    upload_every: float | None = None
    unreported: str = "zero"

    @property
    def world(self) -> Any:
        arms = [{"name": str(at), "short": 0, **arm} for at, arm in enumerate(self.arms)]
        return environment_of(
            {"rounds": len(self.pulls), "window": self.window, "unreported": self.unreported, "arms": arms}
        )


def fixed(seconds: float) -> dict[str, Any]:
    return {"kind": "fixed", "rounds": seconds}


def lognormal(median: float, sigma: float = 1) -> dict[str, Any]:
    return {"kind": "lognormal", "median": median, "sigma": sigma}


def observed(shares: list[float], seconds: list[float]) -> dict[str, Any]:
    return {"kind": "observed", "rounds": np.interp(np.linspace(0, 1, 1001), shares, seconds).tolist()}


def steady(days: float, per_day: int) -> np.ndarray:
    return np.arange(0, days * DAY, DAY / per_day)


def nightly(nights: int, per_night: int) -> np.ndarray:
    """Each send takes ten minutes."""
    return (np.arange(nights)[:, None] * DAY + np.linspace(0, 10 * MINUTE, per_night)).ravel()


def every(seconds: float, days: float) -> np.ndarray:
    return np.arange(seconds, days * DAY + 1, seconds)


def shop(longs: list[float], **terms: Any) -> list[dict[str, Any]]:
    return [
        {"short": 3 * it, "long": it, "delay": lognormal(DAY), "short_delay": lognormal(5), **terms} for it in longs
    ]


ADVERTISING = observed([0, 1 / 3, 0.5, 0.75, 0.9, 1], [0, HOUR, DAY, 6 * DAY, 15 * DAY, 29 * DAY])
REFUNDS = {"chance": 0.4, "delay": observed([0, 1], [10 * DAY, 20 * DAY])}
AFTER_EACH_SEND = (np.arange(10)[:, None] * DAY + np.array([0.25, 1, 3, 8, 23]) * HOUR).ravel()
YOUNG = np.array([2, 5, 15, 60, 180, 480]) * MINUTE
RETENTION = [{"long": it, "delay": fixed(30 * DAY)} for it in (0.1, 0.15, 0.2)]
CASES = {
    "retention on day 30": Case(RETENTION, 35 * DAY, steady(100, 600), every(DAY, 100)),
    "the same, with equal arms": Case(RETENTION[2:] * 2, 31 * DAY, steady(90, 600), every(DAY, 90)),
    "trials of 7 and 14 days": Case(
        [{"long": 0.05, "delay": fixed(7 * DAY)}, {"long": 0.072, "delay": fixed(14 * DAY)}],
        21 * DAY,
        steady(50, 1_000),
        every(DAY, 50),
    ),
    "no trial against one of 14 days": Case(
        [{"long": 0.05, "delay": lognormal(MINUTE)}, {"long": 0.072, "delay": fixed(14 * DAY)}],
        21 * DAY,
        steady(50, 1_000),
        every(DAY, 50),
    ),
    "late clicks on e-mails": Case(
        shop([0.1, 0.07, 0.05], short_delay=lognormal(2 * HOUR)), 7 * DAY, nightly(10, 4_000), AFTER_EACH_SEND
    ),
    "prompt clicks": Case(shop([0.1, 0.08]), 7 * DAY, steady(0.34, 200_000), YOUNG),
    "refunds": Case(
        [{"long": 0.06, "delay": lognormal(HOUR), "refund": REFUNDS}, {"long": 0.045, "delay": lognormal(HOUR)}],
        3 * DAY,
        steady(60, 2_000),
        every(DAY, 60),
        "uniform",
    ),
    "sales with a tail of weeks": Case(
        shop([0.05, 0.04, 0.03], delay=ADVERTISING), 30 * DAY, steady(45, 2_000), np.r_[YOUNG[3:], every(DAY, 45)]
    ),
    "delays that differ by arm": Case(
        [{"short": 0.2, "long": 0.05, "delay": lognormal(it * DAY)} for it in (0.25, 1, 3)],
        30 * DAY,
        steady(45, 2_000),
        every(DAY, 45),
    ),
    "nightly uploads": Case(shop([0.05, 0.05]), 14 * DAY, steady(20, 3_000), every(7 * HOUR, 20), upload_every=DAY),
    "traffic that pauses": Case(
        shop([0.05, 0.05]), 14 * DAY, np.r_[steady(3, 5_000), 9 * DAY + steady(3, 5_000)], every(8 * HOUR, 30)
    ),
    "zeros are posted": Case(shop([0.1, 0.1]), 14 * DAY, steady(20, 1_000), every(DAY / 2, 20), unreported="ignore"),
}


def retrieval(rounds: int = 40_000) -> dict[str, Any]:
    """The first ad is 1.5 times the second on every query, but is mostly offered on poor ones, among 18 others."""
    rng, rates = np.random.default_rng(0), [0.09, 0.06, *np.linspace(0.02, 0.05, 18)]
    queries = []
    for is_poor in [True, False] * 1_000:
        pair = [arm for arm, chance in enumerate((0.9, 0.1) if is_poor else (0.1, 0.9)) if rng.random() < chance]
        offer = [*pair, *(2 + rng.choice(18, 5, replace=False))]
        queries.append({"eligible": list(map(str, offer)), **all_rates(0.25 if is_poor else 1, len(rates))})
    world = contest(rates, rounds=rounds, contexts=queries)
    return world | {"arms": [arm | {"short": 3 * arm["long"]} for arm in world["arms"]]}


def in_retrieval(seed: int) -> tuple[float, ...]:
    """The first ad's share where just the two are offered, and how often long intervals hold at three ages."""
    scenario, covered = environment_of(retrieval()), []
    truth = scenario.long_means * share_within_window(scenario) * (1 + 0.25) / 2
    for evidence in looks(scenario, "thompson", seed, [2_000, 10_000, 40_000]):
        summary = Summary(Posterior(evidence))
        covered.append(np.mean((summary.lifetime.long.lower <= truth) & (truth <= summary.lifetime.long.upper)))
    return np.mean(summary.beliefs.draws[0, 0] > summary.beliefs.draws[0, 1]), *covered


def looks_at(case: Case, runs: int, seed: int = 0) -> Iterator[Evidence]:
    world, arms, rng = case.world, len(case.arms), np.random.default_rng([seed, 1])
    rules = Rules(
        unreported=world.unreported,
        window=case.window,
        grace=case.upload_every or 0,
        refundable_for=case.window + 90 * DAY,
        step_scale=STEP_SCALE_PER_ARM * arms,
    )
    ledger, served = Ledger(rules, runs, arms, end=case.looks[-1], table=True), 0
    chooser = Chooser(POLICIES[case.policy], State.initial(runs, arms), np.random.default_rng(seed))
    for look in case.looks.tolist():
        while served < (end := case.pulls.searchsorted(look)):
            end = min(end, served + 2 * chooser.policy.pulls_between_refits(served, arms))
            time = case.pulls[served:end]
            chooser.observe(ledger.evidence(time[0], time[0]), len(time))
            drawn = chooser.draw(len(time))
            posted = world.pull(served, drawn.arms.T, rng).as_posted(rules)
            known = time[:, None] + posted.delay + 1
            due = np.ceil(known / case.upload_every) * case.upload_every if case.upload_every else known
            plain = np.zeros(len(time), np.int64)
            ledger.record(Batch(drawn.arms.T, drawn.propensities.T, posted, due, due - known, time, plain, plain))
            served = end
        yield ledger.evidence(look, look)


def truths(case: Case) -> np.ndarray:
    """Each arm's short and long mean: of what comes within the window and stays."""
    world = case.world
    rewards = world.pull(0, np.tile(np.arange(len(case.arms)), (400_000, 1)), np.random.default_rng(0))
    in_time = (rewards.long * (rewards.delay <= case.window)).sum(axis=0) / rewards.long.sum(axis=0)
    return np.array([world.short_means, world.long_means * (in_time if case.unreported == "zero" else 1)])


class Findings(NamedTuple):
    coverage: np.ndarray  # (looks, 4): of the short and the long reward, over the life and now
    width: np.ndarray  # the same, relative to the truth
    false: dict[str, float]  # the share of experiments that ever had each
    winners: np.ndarray  # (looks,): the share that name the best arm
    best: np.ndarray  # (looks,): its mean `probability_best`


def examine(case: Case, runs: int = EXPERIMENTS) -> Findings:
    truth, rows, ever = truths(case), [], np.zeros((4, runs), bool)
    is_best, has_refunds = truth[1] > 0.999 * truth[1].max(), any("refund" in arm for arm in case.arms)
    is_winner = is_best & (is_best.sum() == 1)
    for evidence in looks_at(case, runs):
        summary = Summary(posterior := Posterior(evidence))
        verdict, bands = (
            judge(posterior),
            np.array([band for it in (summary.lifetime, summary.current) for band in (it.short, it.long)]),
        )
        # Refunds cannot be foreseen before the first has come.
        is_fair = evidence.table.timing(REFUND).delays.pulls.any(axis=(0, 2)) | (not has_refunds)
        (_, lower, upper), means = bands.swapaxes(0, 1), np.tile(truth, (2, 1))[:, None]
        holds = ((lower <= means + 1e-9) & (means <= upper)) | ~is_fair[:, None]
        ever |= [
            verdict.decided & ~is_winner[verdict.leader] & is_fair,
            diagnosis.notable_changes(posterior).epoch.any(axis=-1),
            np.any([diagnosis.has_stopped(posterior, it) for it in posterior.exposures], axis=0),
            diagnosis.window_is_short(posterior),
        ]
        width = np.median((upper - lower) / np.where(means > 0, means, np.inf), axis=(1, 2))
        named = np.mean(verdict.decided & is_winner[verdict.leader])
        rows.append(
            (holds.mean(axis=(1, 2)), width, named, summary.beliefs.probability_best[:, is_best].sum(axis=-1).mean())
        )
    coverage, width, winners, best = map(np.array, zip(*rows, strict=True))
    false = dict(zip(("winner", "arm_changed", "rewards_stopped", "window_too_short"), ever.mean(axis=1), strict=True))
    return Findings(coverage, width, false, winners, best)


if __name__ == "__main__":
    names = sys.argv[1:] or list(CASES)
    found = in_parallel(examine, [CASES[name] for name in names])
    columns = ["traffic", "short", "long", "short now", "long now", *(f"false {it}" for it in found[0].false)]
    shares = ([*it.coverage.min(axis=0), *it.false.values()] for it in found)
    print_table(columns, ([name, *(f"{it:.0%}" for it in row)] for name, row in zip(names, shares, strict=True)))
    if not sys.argv[1:]:
        share, *covered = np.mean(in_parallel(in_retrieval, range(8)), axis=0)
        held = ", ".join(f"{it:.0%}" for it in covered)
        print(f"Retrieval: the better ad gets {share:.0%}, and intervals hold in {held}.")
