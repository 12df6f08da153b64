"""An experiment is defined in its first shard, the *home*. Every other shard keeps a copy.

A commit expects its own shard's head. So once a shard has taken a new copy, nothing is written there under an old one.
"""

from ..store.experiment import Experiment
from ..store.format2 import Phase, Reindexing
from ..store.head import decode_experiment
from ..store.interface import HEAD, Change
from ..store.keys import EXPERIMENT, FENCE, REINDEXING, RETIRED, ROSTERS
from ..store.roster import encode_roster
from .remains import clear_some
from .transaction import Transaction


def storing(experiment: Experiment, before: Experiment | None, now_ms: int) -> Change:
    """The change that puts this edition in a shard."""
    change = Change()
    change.put[HEAD][EXPERIMENT] = experiment.encode()
    change.put[ROSTERS][str(experiment.roster)] = encode_roster(experiment.live)
    if before and before.roster != experiment.roster:
        change.put[RETIRED][str(before.roster)] = b"%d" % now_ms
    if before and before.format < experiment.format and before.has_indexed_units:
        change.put[HEAD][REINDEXING] = Reindexing(Phase.RECENT_PULLS, now_ms).encode()
    if before and before.rules.cohort_width != experiment.rules.cohort_width:
        change.put[HEAD][FENCE] = b"0"
    return change


async def follow(shard: Transaction, known: Experiment | None) -> None:
    """Work for `attempt`: bring the shard's copy up to an edition that the home is `known` to have had."""
    if known is None or not 0 < shard.space.shard < known.definition.shards:
        return
    own = shard.experiment
    if own is None or own.generation != known.generation:
        await _begin(shard, known)
    elif own.edition < known.edition:
        await shard.commit(storing(known, own, shard.clock.now_ms()))
        await shard.refresh()


async def _begin(shard: Transaction, known: Experiment) -> None:
    """What this worker knows may be of an experiment that has been deleted, and that must not come back."""
    if not await _still_exists(shard, known):
        return
    while await clear_some(shard):
        pass
    await shard.commit(storing(known, None, shard.clock.now_ms()))
    if not await _still_exists(shard, known):
        while await clear_some(shard):
            pass
    await shard.refresh()


async def _still_exists(shard: Transaction, known: Experiment) -> bool:
    head = (await shard.space.of_shard(0).read({HEAD: [EXPERIMENT]}))[HEAD]
    return bool(head) and decode_experiment(head[EXPERIMENT]).generation == known.generation
