"""Upgrading one shard from an earlier format. Any worker may make any of the commits, so a crash loses nothing."""

from ..store import format2, migration
from ..store.interface import FORMAT_VERSION, HEAD
from ..store.keys import EXPERIMENT
from .copies import storing
from .transaction import Transaction


async def finish_upgrade(transaction: Transaction) -> None:
    """Afterwards the unit index may still have to be rebuilt, which `reindex_some` does in steps."""
    while (experiment := transaction.experiment) and (experiment.upgrading or experiment.format < FORMAT_VERSION):
        now_ms = transaction.clock.now_ms()
        if experiment.format < FORMAT_VERSION:
            # An older worker refuses this, and its commits in flight fail on the revision.
            # So the data stands still while it is migrated.
            change = storing(format2.upgraded(experiment), experiment, now_ms)
        else:
            change = migration.migrating(experiment, await transaction.read(migration.WANTED), now_ms)
            upgraded_ms = now_ms if experiment.evidence_format == 1 else experiment.upgraded_ms
            change.put[HEAD][EXPERIMENT] = experiment.changed({"upgrading": False, "upgraded_ms": upgraded_ms}).encode()
        await transaction.commit(change)
        await transaction.refresh()
