"""Sweeping away what a deleted experiment left. Each public function is work for `attempt`."""

from ..store.interface import HEAD, Change
from ..store.keys import EXPERIMENT, LAST, SHARDS
from .attempt import all_of
from .transaction import Transaction

_BUCKETS_PER_COMMIT = 100  # small, so that requests never wait long behind upkeep


async def sweep_remains(home: Transaction) -> bool:
    """Drop some of it: the other shards first, and the home's head last. Returns whether more may be left."""
    if home.experiment or home.head.is_vacant:
        return False
    if home.head.most_shards == 1:
        return await clear_some(home)
    shards = [Transaction(home.space.of_shard(number), home.clock) for number in range(1, home.head.most_shards)]
    await all_of(shard.refresh() for shard in shards)
    await home.read({})  # it is still deleted, so what those held is not a new experiment's of the same name
    if not any(await all_of(map(clear_some, shards))):
        change = Change()
        change.put[HEAD][SHARDS] = b"1"
        await home.commit(change)
    return True


async def clear_some(shard: Transaction) -> bool:
    """From its first commit on, the shard takes no more writes. Returns whether more may be left."""
    if shard.head.is_vacant:
        return False
    if shard.experiment:
        await shard.commit(Change(remove={HEAD: [EXPERIMENT]}))
        return True
    remains = [bucket for bucket in await shard.space.buckets("", LAST, _BUCKETS_PER_COMMIT) if bucket != HEAD]
    await shard.commit(Change(drop=remains or [HEAD]))
    return bool(remains)


async def delist_if_vacant(home: Transaction) -> None:
    if home.head.is_vacant:
        await home.space.enlist(False)
        await home.refresh()
        if not home.head.is_vacant:
            await home.space.enlist(True)
