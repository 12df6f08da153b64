"""When a master's writes may be acknowledged. There is no I/O here, and times are monotonic seconds."""

import logging
import math

from ..interface import Replication
from .servers import Address

# A promoted replica looks like a lost one, and Sentinel demotes the old master only ten seconds after the promotion.
HOLD_SECONDS = 20.0
SHORT_HOLD_SECONDS = 3.0  # with a replica left: sentinels and cluster nodes hear of a promotion within two
CONFIRMATION_SECONDS = 3.0
log = logging.getLogger("afterpull")


class Replicas:
    """A write waits for every replica that is in step, since any of them may be the one that is promoted.

    When one falls out, nothing is acknowledged until it is back, or until a hold has passed and the server is
    confirmed to be still the master. With none left, that confirmation must be renewed all the time.
    A worker that has only just met the server confirms it too, since it cannot know what was lost before.
    """

    def __init__(self, address: Address, awaited: int) -> None:
        self.awaited = awaited
        self._address = address
        self._is_replicated = False
        self._is_new = False
        self._has_looked = False
        self._lost_at: float | None = None
        self._confirmed_until = 0.0
        self._obstacle = ""

    def state(self, now: float) -> Replication:
        if self._lost_at is not None or self._is_new:
            return Replication.HOLDING
        if self.awaited:
            return Replication.REPLICATED
        if not self._is_replicated:
            return Replication.UNREPLICATED
        return Replication.ALONE if now <= self._confirmed_until else Replication.HOLDING

    def refusal(self, now: float) -> str | None:
        """Why no write can be acknowledged, if that is so."""
        if self.state(now) is Replication.HOLDING:
            return "the master may have lost a replica, and is not yet known to be still the master"
        return None

    def needs_confirming(self, in_step: int, is_replicated: bool) -> bool:
        is_new = self._is_new or not self._has_looked
        return in_step < self.awaited or (is_replicated and (is_new or (self._is_replicated and not in_step)))

    def loss_age(self, now: float) -> float:
        return math.inf if self._lost_at is None else now - self._lost_at

    def lose(self, now: float) -> None:
        if self._lost_at is None:
            self._lost_at = now
            log.warning(
                "A replica of the Redis at %s is lost or behind. No write is acknowledged until it is in step, or "
                "until that server is known to be still the master.",
                self._address,
            )

    def explain(self, obstacle: str) -> None:
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            log.warning("Cannot find out whether the Redis at %s is still the master. %s", self._address, obstacle)

    def update(self, in_step: int, is_replicated: bool, is_confirmed: bool, now: float) -> None:
        """With what was found out from `now` on."""
        was_alone, was_holding = self._is_replicated and not self.awaited, self._lost_at is not None
        is_first, self._has_looked = not self._has_looked, True
        self._is_new = (self._is_new or is_first) and is_replicated and not is_confirmed
        # `redis-cli --rdb` passes for a replica, but is never in step.
        self._is_replicated = is_replicated and (self._is_replicated or is_first or in_step > 0)
        if is_confirmed:
            self._confirmed_until = now + CONFIRMATION_SECONDS
        if in_step < self.awaited:
            self.lose(now)
            hold = SHORT_HOLD_SECONDS if in_step else HOLD_SECONDS
            if not is_confirmed or now - (self._lost_at or now) < hold:
                return
        before_count, self.awaited, self._lost_at = self.awaited, in_step, None
        if self._is_replicated and not in_step and not was_alone:
            log.warning(
                "The Redis at %s has no replica in step. While it is known to be the master, writes are acknowledged "
                "without one, so a failover would lose them.",
                self._address,
            )
        elif 0 < in_step < before_count:
            log.warning(
                "Writes to the Redis at %s no longer wait for a replica that is lost or behind, so they would be lost "
                "if that one were promoted. In step: %d.",
                self._address,
                in_step,
            )
        elif in_step and (was_holding or in_step != before_count):
            log.info("Each write to the Redis at %s waits for its replicas. In step: %d.", self._address, in_step)
