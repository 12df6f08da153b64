"""What a simulation found, in words and tables."""

from collections.abc import Mapping

from afterpull_policies.offline.description import Description
from afterpull_policies.offline.estimators import Estimate, mean_with_interval
from afterpull_policies.offline.simulate import Simulation

from ..stats.display import figure, signed, signed_span, span
from .findings import Findings, TextTable, description_of

_REGRET = "Regret is the reward that was lost against always pulling the best arm, so less is better."


def findings_of_simulation(results: Mapping[str, Simulation]) -> Findings:
    ranked = dict(sorted(results.items(), key=lambda item: item[1].regret))
    world = next(iter(results.values())).world or Description([], [])
    tables = [_regrets(ranked), *([_arms(world)] if world.arms else []), *([_slots(world)] if world.slots else [])]
    policies = {name: description_of(name) for name in ranked}
    return Findings([_answer(ranked)], _REGRET, policies, tables, "The scenario", world.sentences, [*world.warnings])


def margin(result: Simulation, best: Simulation) -> Estimate:
    """How much more regret it has. Runs with the same seed are compared, so that luck which they share cancels."""
    return mean_with_interval(result.regret_by_run - best.regret_by_run)


def _answer(ranked: Mapping[str, Simulation]) -> str:
    (name, best), *others = ranked.items()
    runs = len(best.regret_by_run)
    if not any(it.regret_by_run.any() for it in ranked.values()):
        return "No policy has any regret: every arm that was pulled is as good as the best."
    if not others:
        answer = f"{name} has a regret of {figure(best.regret)}{_sureness(Estimate(best.regret, best.interval))}."
    elif not any((behind := margin(others[0][1], best)).interval):
        answer = f"{name} and {others[0][0]} have the same regret, {figure(best.regret)}."
    else:
        answer = (
            f"{name} has the least regret, {figure(best.regret)}, and {others[0][0]} comes next with "
            f"{figure(others[0][1].regret)}. The margin is {figure(behind.value)}{_sureness(behind)}."
        )
        answer += f" In {runs} runs, that difference could be chance." * (behind.interval[0] <= 0)
    if runs == 1:
        answer += " That is one run, so it has no interval, and another seed may give a very different result."
    return answer


def _varies(interval: tuple[float, float]) -> bool:
    return figure(interval[1] - interval[0]) != "0"


def _sureness(estimate: Estimate) -> str:
    return f" (95% interval {span(*estimate.interval)})" * _varies(estimate.interval)


def _regrets(ranked: Mapping[str, Simulation]) -> TextTable:
    best = next(iter(ranked.values()))
    title, runs = f"Regret after {best.rounds[-1]:,} rounds", len(best.regret_by_run)
    if runs == 1:
        rows = [[name, figure(it.regret)] for name, it in ranked.items()]
        return TextTable(f"{title}, in one run", ["policy", "regret"], rows)

    def against_best(result: Simulation) -> list[str]:
        value, interval = margin(result, best)
        return ["", ""] if result is best else [signed(value), signed_span(*interval) if _varies(interval) else "–"]

    compares = len(ranked) > 1
    rows = [
        [
            name,
            figure(it.regret),
            span(*it.interval) if _varies(it.interval) else "–",
            figure(float(it.regret_by_run.max())),
            *against_best(it) * compares,
        ]
        for name, it in ranked.items()
    ]
    columns = ["policy", "regret", "95% interval", "worst run", *["more than the best", "its 95% interval"] * compares]
    caption = "A dash means that every run gave the same figure." * any("–" in row for row in rows)
    return TextTable(f"{title}, as the mean of {runs} runs", columns, rows, caption)


def _arms(world: Description) -> TextTable:
    def mark(share: float | None) -> str:
        return "" if not share else "best" if share == 1 else f"best in {share:.0%} of the rounds"

    rows = [
        [arm.name, figure(arm.short), figure(arm.long), figure(arm.median_delay), mark(arm.best_share)]
        for arm in world.arms
    ]
    return TextTable(
        "The arms", ["arm", "mean short reward", "mean long reward", "typical delay, rounds", "note"], rows
    )


def _slots(world: Description) -> TextTable:
    rows = [[str(slot), figure(factor)] for slot, factor in enumerate(world.slots)]
    caption = "An arm earns its mean times the effect of its slot. No policy is told these effects."
    return TextTable("What each slot is worth", ["slot", "effect"], rows, caption)
