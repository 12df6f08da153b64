"""The verdict and the warnings in an experiment's stats."""

from collections.abc import Sequence

from afterpull_policies.analysis import diagnosis
from afterpull_policies.analysis.summary import Summary
from afterpull_policies.analysis.verdict import judge
from afterpull_policies.evidence.totals import Evidence, long_evidence

from ..schema.stats import Caution, Verdict


def verdict(evidence: Evidence, arms: Sequence[str]) -> Verdict:
    if len(arms) == 1:
        return {"winner": None, "reason": "There is only one arm, so nothing to compare."}
    judged, totals = judge(evidence), evidence.totals
    leader, rival = arms[judged.leader[0]], arms[judged.rival[0]]
    if judged.decided[0]:
        return {"winner": leader, "reason": f"{leader!r} beats every other arm; {rival!r} comes closest."}
    if not totals.pulls.any():
        reason = "Nothing has been pulled yet."
    elif long_evidence(evidence)[0].any():
        reason = f"{leader!r} is not yet clearly better than {rival!r}."
    elif evidence.rules.unreported == "zero":
        reason = "No pull has closed yet. A verdict rests on final rewards, not on projections."
    else:
        reason = "No long reward has been posted yet."
    return {"winner": None, "reason": reason}


def cautions(evidence: Evidence, summary: Summary, arms: Sequence[str]) -> list[Caution]:
    found = {}
    if misleading := diagnosis.misleading_arm(evidence, summary):
        favourite, better = (arms[arm] for arm in misleading)
        found["short_misleads"] = (
            f"The short reward misleads: {favourite!r} has the best one, but {better!r} earns more in the long term."
        )
    if diagnosis.window_is_short(evidence, summary):
        found["window_too_short"] = (
            "The window cuts off many long rewards, which favours fast arms. "
            "Use an experiment with a longer window_seconds, or grace_seconds if they are only posted late."
        )
    if diagnosis.zeros_are_missing(evidence, summary):
        found["zeros_missing"] = (
            "unreported is 'ignore', but only rewards above 0 are posted, so every arm looks perfect. "
            "Post the zeros too, or use an experiment with unreported 'zero'."
        )
    return [{"code": code, "message": message} for code, message in found.items()]
