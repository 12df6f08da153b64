"""What a replay found, in words and tables."""

from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.estimators import Estimate

from ..stats.display import figure, quoted, signed, signed_span, span
from .findings import NO_CONTEXT, Findings, TextTable, description_of
from .replaying import Replay

THE_LOG = "the log"
_CANNOT_TELL = "cannot tell"


def findings_of_replay(replay: Replay) -> Findings:
    ranked = _best_first(replay)
    answers = list(dict.fromkeys(answer_for(replay, name) for name in ranked))
    tables = [_policies(replay, ranked)]
    tables += [_arms(replay)] if replay.arms else []
    tables += [_slots(replay)] if replay.slots else []
    policies = {name: description_of(name) for name in ranked}
    return Findings(answers, _size(replay), policies, tables, "What this assumes", replay.assumptions, replay.warnings)


def answer_for(replay: Replay, name: str) -> str:
    value, logged = replay.policies[name], replay.logged.value * replay.scale
    if replay.earning_rows == 0:
        return (
            f"This log has no rewards: none of its {replay.rows:,} rows earned any {replay.measure}. "
            "So it cannot tell what any policy would have earned."
        )
    if value.gain is None or name in replay.doubtful_policies:
        return f"This log cannot tell whether {name} would have earned more. The warnings say why."
    if _is_the_log_again(value.gain):
        return f"{name} chooses as the log did, and so earns the same: {figure(logged)} in {replay.measure} per row."
    gain, lower, upper = (replay.scale * it for it in (value.gain.value, *value.gain.interval))
    sureness = f"95% interval {signed_span(lower, upper)}"
    if lower <= 0 <= upper:
        return (
            f"This log cannot tell whether {name} would have earned more or less. The difference is {signed(gain)} "
            f"in {replay.measure} per row ({sureness}), against the log's {figure(logged)}."
        )
    relative = f"{abs(gain) / logged:.1%} " if logged > 0 else ""
    answer = (
        f"{name} would have earned {relative}{'more' if gain > 0 else 'less'} than the log did: "
        f"{signed(gain)} in {replay.measure} per row ({sureness}), against the log's {figure(logged)}."
    )
    if upper < 0 and OFFLINE_POLICIES[name.removesuffix(NO_CONTEXT)].learns and value.scored is None:
        answer += (
            f" Replay understates a policy that learns, and this one learned from {value.matched / replay.rows:.0%} "
            "of the rows, so live it may do better."
        )
    return answer


def _is_the_log_again(gain: Estimate) -> bool:
    return span(*gain.interval) == span(0, 0)


def _best_first(replay: Replay) -> list[str]:
    """A sure gain comes before a higher estimate that could be chance, and a doubtful one comes last."""

    def rank(name: str) -> tuple[bool, bool, float]:
        value = replay.policies[name]
        return name not in replay.doubtful_policies, bool(value.gain and value.gain.interval[0] > 0), value.value

    return sorted(replay.policies, key=rank, reverse=True)


def _size(replay: Replay) -> str:
    counts = ", ".join(f"{count:,} in {quoted(column)}" for column, count in replay.rewards.items())
    return f"The log has {replay.rows:,} rows. Rewards above 0 that count: {counts}."


def _policies(replay: Replay, ranked: list[str]) -> TextTable:
    def gains(name: str) -> list[str]:
        if (gain := replay.policies[name].gain) is None or name in replay.doubtful_policies:
            return ["–", "–"]
        ends = (replay.scale * end for end in gain.interval)
        return [signed(replay.scale * gain.value), "–" if _is_the_log_again(gain) else signed_span(*ends)]

    rows = [
        [
            name,
            figure(replay.scale * it.value),
            *gains(name),
            f"{it.matched:,}",
            f"{it.effective_rows:,.0f}",
            _CANNOT_TELL * (name in replay.doubtful_policies),
        ]
        for name, it in ((name, replay.policies[name]) for name in ranked)
    ]
    order = " Each policy is compared with the log and not with the others, so their order could be chance."
    return TextTable(
        "What each policy would have earned",
        ["policy", f"{replay.measure} per row", "gain", "95% interval", "rows learned from", "effective rows", "note"],
        [*rows, [THE_LOG, figure(replay.scale * replay.logged.value), "", "", "", f"{replay.rows:,}", ""]],
        "The gain is over what the log earned. The assumptions say which rows a policy learns from. "
        "Its estimate is as sure as a plain mean of its effective rows would be." + order * (len(ranked) > 1),
    )


def _arms(replay: Replay) -> TextTable:
    columns, scale = replay.columns, replay.scale
    kinds = [kind for kind in ("short", "long") if kind in columns]
    rows = [
        [
            name,
            f"{it.rows:,}",
            *(figure(getattr(it, f"{kind}_mean")) for kind in kinds),
            figure(scale * it.value if it.rows else None),
            span(*(scale * end for end in it.interval)),
            _CANNOT_TELL * (name in replay.doubtful_arms),
        ]
        for name, it in replay.arms.items()
    ]
    means = [f"mean {columns[kind]}" for kind in kinds]
    return TextTable(
        "What each arm would have earned alone",
        [columns.get("arm", "arm"), "rows", *means, "if always shown", "95% interval", "note"],
        rows,
        f"The means are those of the arm's own rows. 'If always shown' is {replay.measure} per row, "
        "corrected for how likely the arm was to be shown.",
    )


def _slots(replay: Replay) -> TextTable:
    first = next(iter(replay.slots))
    rows = [
        [
            name,
            f"{it.rows:,}",
            figure(replay.scale * it.mean),
            figure(it.effect.value if it.effect else None),
            span(*it.effect.interval) if it.effect and name != first else "–",
            _CANNOT_TELL * (it.effect is None),
        ]
        for name, it in replay.slots.items()
    ]
    return TextTable(
        "What each slot is worth",
        [replay.columns["slot"], "rows", f"{replay.measure} per row", "effect", "95% interval", "note"],
        rows,
        f"The effect is what an arm earns in this slot, as a multiple of what the same arm earns in slot {first}. "
        "The plain mean also depends on which arms were put there.",
    )
