"""Run a policy over a log that has candidates: it learns from every row, and is scored on those that have them."""

from collections.abc import Callable

import numpy as np

from ..arrays import Floats, ratio, total
from ..decide.ranking import Asked
from ..evidence.candidates import Shown
from ..evidence.contexts import NO_FEATURES, Request
from ..evidence.entries import ALL_ARMS, NO_SLOT
from .catalog_player import CatalogPlayer
from .estimators import curve_ends
from .log import Log, LoggedOffer
from .off_policy import Evaluator
from .postings import LogPoster
from .replay import PolicyValue, stretches


def replay_among_candidates(
    log: Log, policy: str, seed: int, progress: Callable[[int], None] | None = None
) -> PolicyValue:
    player, ends = _Player(log, policy, seed), curve_ends(len(log))
    weights, unsupported = np.full(len(log), np.nan), np.zeros(len(log))
    number = {} if log.is_catalog else {name: at for at, name in enumerate(log.arm_names)}
    shares = np.zeros((len(ends), len(number)))
    for point, (start, end) in enumerate(zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)):
        for rows in stretches(start, end):
            for row, (candidates, logged), wanted in player.step(range(rows.start, rows.stop)):
                weights[row] = wanted[candidates.arms.index(log.arm_names[log.arm[row]])] / log.propensity[row]
                unsupported[row] = 0 if logged is None else wanted[logged == 0].sum()
                if number:  # an arm that no row has shown, or been offered, has no share
                    known = [at for at, arm in enumerate(candidates.arms) if arm in number]
                    shares[point, [number[candidates.arms[at]] for at in known]] += wanted[known]
        if progress:
            progress(end - start)
    evaluator, is_scored = Evaluator(log.in_one_column()), ~np.isnan(weights)
    points = [evaluator.on_some_rows(weights, unsupported, end) for end in ends.tolist()]
    (value, gain), scored = points[-1], np.flatnonzero(is_scored)
    return PolicyValue(
        *value,
        self_normalised=evaluator.self_normalised(weights[scored], scored),
        matched=len(log),
        effective_rows=evaluator.support(weights[scored], scored).effective_rows,
        mean_weight=float(weights[scored].mean()),
        rows=ends,
        curve=[it for it, _ in points],
        shares=ratio(shares, total(shares)),
        gain=gain,
        scored=len(scored),
    )


class _Player:
    def __init__(self, log: Log, policy: str, seed: int) -> None:
        assert log.candidates
        self._log, self._logged, self._poster = log, log.candidates, LogPoster(log.in_one_column())
        self._player = CatalogPlayer(self._poster.rules, policy, seed, self._poster.time(-1))

    def step(self, rows: range) -> list[tuple[int, LoggedOffer, Floats]]:
        """The rows that have candidates, each with the policy's probabilities for its slot."""
        log, offers = self._log, {row: offer for row in rows if (offer := self._logged.offer(row))}
        self._player.refit_if_due(rows.start, self._poster.time(rows.start))
        slots = {row: None if log.slots[row] == NO_SLOT else log.slot_count - 1 for row in offers}
        drawn = self._player.ranker.draw(
            [Asked(self._context(row), it.candidates, slots[row]) for row, it in offers.items()]
        )
        batch = self._poster.batch(np.array(rows), np.ones(len(rows)), np.full(len(rows), ALL_ARMS))
        self._player.record(
            batch, [Request(self._context(row), shown=self._shown(row, offers.get(row))) for row in rows]
        )
        return [
            (row, offer, by_slot[min(max(log.slots[row] - 1, 0), len(by_slot) - 1)])
            for (row, offer), (_, by_slot) in zip(offers.items(), drawn, strict=True)
        ]

    def _context(self, row: int) -> bytes:
        return self._log.contexts[row] if self._log.contexts else NO_FEATURES

    def _shown(self, row: int, offer: LoggedOffer | None) -> Shown:
        arm = self._log.arm_names[self._log.arm[row]]
        return (
            offer.candidates.shown(offer.candidates.arms.index(arm))
            if offer
            else Shown(arm, self._logged.features[row])
        )
