"""The verdict, in words."""

import numpy as np

from afterpull_policies.arrays import Bools
from afterpull_policies.evidence.signals import SHORT
from afterpull_policies.inference import diagnosis
from afterpull_policies.inference.verdict import judge

from ..schema.stats import Verdict
from .analysis import Analysis
from .display import quoted
from .intervals import has_evidence


def verdict_of(analysis: Analysis) -> Verdict:
    posterior, arms = analysis.posterior, analysis.experiment.definition.arms
    evidence = posterior.evidence
    if analysis.experiment.definition.catalog:
        judge_by = "Judge it by the holdout's gain" if analysis.lift else "Add a holdout to measure what it gains"
        return _undecided(f"A catalogue has no one best arm. {judge_by}.")
    if len(arms) == 1:
        return _undecided("There is only one arm, so nothing to compare.")
    if (is_sound := ~analysis.experiment.is_stopped[0]).sum() < 2:
        left = f"Only {quoted(arms[is_sound.argmax()])} has not" if is_sound.any() else "Every arm has"
        return _undecided(f"{left} broken a guardrail, so there is nothing to compare.")
    if not evidence.totals.pulls.any():
        return _undecided("No arm has been shown yet.")
    if diagnosis.zeros_are_missing(posterior):
        return _undecided(
            "Only rewards above 0 are posted, but unreported is 'ignore', so the arms cannot be compared. "
            "Post the zeros too, or use an experiment with unreported 'zero'."
        )
    if (has_lost := diagnosis.has_lost_visitors(posterior.kept[0, : len(arms)]) & is_sound).any():
        return _undecided(
            f"More pulls of {quoted(arms[has_lost.argmax()])} are voided than of the other arms, "
            "so the visitors that remain cannot be compared."
        )
    if evidence.totals.short_sum.any() and not (evidence.totals.long_count.any() or evidence.rules.weights):
        return _undecided(
            "No long reward has been posted, and only that decides the winner. "
            f"To judge the arms by {analysis.label(SHORT)}, set kappa above 0."
        )
    judged = judge(posterior, ~is_sound)
    leader = arms[judged.leader[0]]
    rival = quoted(arms[closest := _strongest(analysis, is_sound & (np.arange(len(arms)) != judged.leader[0]))])
    if judged.decided[0] and not diagnosis.zeros_may_be_missing(evidence):
        when = f" since an arm changed, at about {analysis.start_of_epoch(judged.since[0])}" if judged.since[0] else ""
        sound = "" if is_sound.all() else " that keeps the guardrails"
        if diagnosis.leader_without_cap(analysis.summary):
            when += " on capped rewards, though another leads without the cap"
        return {
            "winner": leader,
            "reason": f"{quoted(leader)} has beaten every other arm{sound}{when}; {rival} comes closest.",
        }
    if judged.decided[0]:
        return _undecided("Every long reward so far is above 0, and the many unanswered pulls may have earned nothing.")
    if evidence.final_long()[0].any():
        if (unbeaten := _strongest(analysis, judged.unbeaten[0])) != closest:
            return _undecided(
                f"{quoted(leader)} has beaten its closest rival, {rival}, "
                f"but has not been compared enough with {quoted(arms[unbeaten])} under like conditions."
            )
        return _undecided(f"{quoted(leader)} is not yet clearly better than {rival} under like conditions.")
    if evidence.rules.silence_is_zero:
        return _undecided("No pull has reached the end of its window yet, so no result is final.")
    return _undecided("No long reward has been posted yet.")


def _strongest(analysis: Analysis, among: Bools) -> int:
    """The live arm with the best estimate. The test's margins would name the least known one."""
    estimates = np.where(has_evidence(analysis.evidence), analysis.summary.current.objective.value[0], -np.inf)
    arms = np.flatnonzero(among)
    return int(arms[estimates[arms].argmax()])


def _undecided(reason: str) -> Verdict:
    return {"winner": None, "reason": reason}
