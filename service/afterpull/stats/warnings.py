"""The warnings in an experiment's stats."""

from collections.abc import Iterator

import numpy as np

from afterpull_policies.evidence.contexts import MOST_FEATURES
from afterpull_policies.evidence.signals import LONG, SHORT
from afterpull_policies.inference import diagnosis

from ..experiments.eligibility import last_resort
from ..schema.stats import Caution
from ..store.units import unit_hash
from .analysis import Analysis
from .display import quoted

_ARMS_NAMED = 5
_FEWEST_CAPPED, _CAPPED_SHARE = 10, 0.1
_BUSY_UNIT_SHOWN_MS = 86_400_000
# Units are stored only as hashes, but these are no user's secret.
_PLACEHOLDERS = (
    *("undefined", "null", "None", "nil", "NaN", "nan", "0", "-1", "anonymous", "guest", "unknown", "[object Object]"),
    "00000000-0000-0000-0000-000000000000",
)
_FLAWS = {
    "identifier": "has a different value for nearly every visitor, like an id, so little can be learned from it. "
    "Send a user's id as unit, and group other values into fewer.",
    "clock": "only ever grows, like a timestamp, so it is not used. Send the hour or the weekday instead.",
    "mixed_types": "is sent both as a number and as text, which are learned apart. Send it as one type.",
    "overflow": f"is not used: requests name more than {MOST_FEATURES} different features in all. "
    "Put what varies into values, not names.",
}
_FLAWS_OF_ARMS = {
    "identifier": "has a different value for nearly every arm or pull, like an id, so it is not used. "
    "Each arm has an effect of its own already. Send a quantity as a number, and group other values into fewer.",
    "large_numbers": "has a different large whole number for nearly every arm or pull, like an id, and has shown no "
    "effect. Leave an id out. If it is a quantity, it is used, and this warning ends once it is seen to matter.",
    "clock": "looks like a timestamp, so it is not used. Send an age instead, such as the days since the item came.",
}


def warnings_of(analysis: Analysis) -> list[Caution]:
    kinds = _of_guardrails, _of_setup, _of_split, _of_capping, _of_busy_unit, _of_stopped_rewards
    return [warning for kind in (*kinds, _of_changed_arms, _of_context) for warning in kind(analysis)]


def _of_guardrails(analysis: Analysis) -> Iterator[Caution]:
    experiment, definition = analysis.experiment, analysis.experiment.definition
    stopped = list(analysis.stopped.items())
    for arm, name in stopped[-_ARMS_NAMED:] if definition.catalog else stopped:
        terms, outcome = definition.signals[name], "It is no longer served, unless a request offers no sound arm."
        if arm == definition.pinned:
            outcome = "It is still served, because it is pinned."
        elif arm == last_resort(experiment) and definition.pinned is None:
            outcome = "It is still served, because no other arm is left."
        elif definition.holdout and arm == definition.holdout.arm:
            outcome = "It is still served to the holdout, because it is the control."
        limits = (("at least", terms.at_least), ("at most", terms.at_most))
        limit = " and ".join(f"{words} {it:g}" for words, it in limits if it is not None)
        message = f"{quoted(arm)} has broken the guardrail on {terms.label or name}, of {limit} per pull. {outcome}"
        yield {"code": "guardrail_broken", "message": message, "arm": arm, "signal": name}


def _of_setup(analysis: Analysis) -> Iterator[Caution]:
    evidence, posterior, summary = analysis.evidence, analysis.posterior, analysis.summary
    if misleading := diagnosis.misleading_arm(summary):
        favourite, better = (quoted(analysis.names[arm]) for arm in misleading)
        message = f"{favourite} leads in {analysis.label(SHORT)}, but {better} earns more in {analysis.label(LONG)}."
        yield {"code": "short_misleads", "message": message}
    if diagnosis.window_is_short(posterior)[0]:
        yield {
            "code": "window_too_short",
            "message": "The window cuts off many long rewards, which favours fast arms. "
            "Use an experiment with a longer window_seconds, or grace_seconds if they are only posted late.",
        }
    if diagnosis.zeros_are_missing(posterior):
        yield {
            "code": "zeros_missing",
            "message": "unreported is 'ignore', but only rewards above 0 are posted, so every arm looks perfect. "
            "Post the zeros too, or use an experiment with unreported 'zero'.",
        }
    if leaders := diagnosis.leader_without_cap(summary):
        leader, other = (quoted(analysis.names[arm]) for arm in leaders)
        yield {
            "code": "capping_changes_leader",
            "message": f"{leader} leads only because long rewards are capped at {evidence.rules.long_max:g}. "
            f"Uncapped, {other} earns more. Use an experiment with a higher long_max.",
        }
    if diagnosis.offers_are_mixed(posterior):
        yield {
            "code": "many_eligible_sets",
            "message": "Requests name too many different sets of eligible arms to compare arms within each, so the "
            "verdict leaves most pulls out. The policy and the estimates allow for which arms were offered.",
        }


def _of_split(analysis: Analysis) -> Iterator[Caution]:
    def message(who: str, kept: float, withheld: str) -> str:
        return (
            f"{who} has {1 - kept:.0%} fewer pulls than the split calls for, because more of them are voided, so "
            f"there is no {withheld}. If the visitors that it loses would not have bought, it looks better than it is."
        )

    kept = analysis.posterior.kept[0, : len(analysis.experiment.live)]
    for arm in np.flatnonzero(diagnosis.has_lost_visitors(kept))[:_ARMS_NAMED].tolist():
        name = analysis.names[arm]
        yield {"code": "uneven_split", "message": message(quoted(name), kept[arm], "verdict"), "arm": name}
    if analysis.lift and diagnosis.has_lost_visitors(sides := analysis.lift.kept[0]).any():
        side = ("control", "treated")[sides.argmin()]
        yield {"code": "uneven_split", "message": message(f"The holdout's {side} side", sides.min(), "lift")}


def _of_capping(analysis: Analysis) -> Iterator[Caution]:
    totals = analysis.evidence.totals
    capped, rewards = round(totals.long_capped.sum()), round(totals.long_count.sum())
    if capped >= max(_FEWEST_CAPPED, _CAPPED_SHARE * rewards):
        yield {
            "code": "many_capped",
            "message": f"{capped:,} of {rewards:,} long rewards are above long_max, and are all learned as "
            f"{analysis.evidence.rules.long_max:g}. Check that all are in one currency and unit, "
            "or use an experiment with a higher long_max.",
        }


def _of_busy_unit(analysis: Analysis) -> Iterator[Caution]:
    busy = analysis.snapshot.busy_unit
    if busy and analysis.snapshot.now_ms - busy.seen_ms < _BUSY_UNIT_SHOWN_MS:
        known = [it for it in _PLACEHOLDERS if unit_hash(analysis.experiment, it).hex() == busy.unit_hash]
        who = (
            f"The unit {quoted(known[0])}" if known else f"One unit, whose unit_hash in the export is {busy.unit_hash},"
        )
        yield {
            "code": "busy_unit",
            "message": f"{who} has lately made about {busy.share:.0%} of the selects that name a unit. If it stands "
            "for visitors who have no id, leave unit out for them: they share its pulls and its orders. "
            "If it is a bot, void it.",
        }


def _of_stopped_rewards(analysis: Analysis) -> Iterator[Caution]:
    for signal, exposure in analysis.posterior.exposures.items():
        if not diagnosis.has_stopped(analysis.posterior, signal)[0]:
            continue
        since = analysis.time_text(float(exposure.delay.reporting.latest[0]))
        yield {
            "code": "rewards_stopped",
            "message": f"No arm has had any {analysis.label(signal)} since about {since}, which is too long for "
            "chance. Check the system that reports rewards. Raise grace_seconds to keep pulls open until it is mended.",
            "signal": analysis.evidence.rules.names[signal],
            "since": since,
        }


def _of_changed_arms(analysis: Analysis) -> Iterator[Caution]:
    epochs, log_factors, kinds = (
        it[0, : len(analysis.experiment.live)] for it in diagnosis.notable_changes(analysis.posterior)
    )
    for arm in np.argsort(-epochs, kind="stable")[: min(np.count_nonzero(epochs), _ARMS_NAMED)].tolist():
        name, since, factor = analysis.names[arm], analysis.start_of_epoch(epochs[arm]), np.exp(log_factors[arm])
        kind = kinds[arm] if analysis.posterior.exposures[kinds[arm]].has_events[0] else LONG
        yield {
            "code": "arm_changed",
            "message": f"The {analysis.label(kind)} of {quoted(name)} {'rose' if factor > 1 else 'fell'} by about "
            f"{abs(factor - 1):.0%} against the other arms, at about {since}.",
            "arm": name,
            "since": since,
        }


def _of_context(analysis: Analysis) -> Iterator[Caution]:
    published, failure = analysis.snapshot.published, analysis.snapshot.fitting_failure
    models = (published and published.model, (features := analysis.snapshot.features) and features.fit.model)
    for feature, kind, side in dict.fromkeys(flaw for model in models if model for flaw in model.flaws):
        whose, cause = ("candidates' ", (_FLAWS | _FLAWS_OF_ARMS)[kind]) if side == "arm" else ("", _FLAWS[kind])
        yield {"code": "bad_feature", "message": f"The {whose}feature {quoted(feature)} {cause}", "feature": feature}
    if failure:
        yield {
            "code": "fitting_failed",
            "message": f"The model of the features could not be fitted ({failure}), so the last good one is in use. "
            "The service's log has the cause.",
        }
