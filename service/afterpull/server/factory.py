"""What each process of `afterpull serve` runs."""

import gc

from threadpoolctl import threadpool_limits

from ..api.app import create_app
from ..api.gate import Gate
from ..commit.metrics import adopt_orphaned_files
from ..worker.worker import Worker
from .settings import Settings

_ALLOCATIONS_PER_COLLECTION = 50_000


def from_environment() -> Gate:
    settings = Settings()
    adopt_orphaned_files()
    worker = Worker(
        settings.new_store(),
        deadline=settings.deadline,
        queue_limit=settings.queue_limit,
        experiments=settings.experiments(),
    )
    app = create_app(worker, settings.access())
    threadpool_limits(1)  # the matrices are small, and idle threads would spin on the cores of other workers
    # A full collection of all that was imported would stall every waiting request for a tenth of a second.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    return app
