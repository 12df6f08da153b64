"""Upgrading one experiment from format 1, in two commits. Any worker may make either, so a crash loses nothing."""

from ..storage import migration
from ..storage.keys import EXPERIMENT
from ..storage.store import FORMAT_VERSION, HEAD, Change
from .transaction import Transaction


async def finish_upgrade(transaction: Transaction) -> None:
    while (experiment := transaction.experiment) and experiment.upgrading:
        if experiment.format < FORMAT_VERSION:
            # A format 1 worker cannot parse this, and its commits in flight fail on the revision.
            # So the evidence stands still while it is migrated.
            change, upgraded = Change(), experiment.changed({"format": FORMAT_VERSION})
        else:
            found = await transaction.read(migration.WANTED)
            change = migration.migrating(experiment, found, transaction.clock.now_ms())
            upgraded = experiment.changed({"upgrading": False, "upgraded_ms": transaction.clock.now_ms()})
        change.put[HEAD][EXPERIMENT] = upgraded.encode()
        await transaction.commit(change)
        await transaction.refresh()
