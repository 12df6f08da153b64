"""Noticing that a worker has died."""

from uvicorn.supervisors import multiprocess


class WorkerProcess(multiprocess.Process):
    """uvicorn keeps both ends of the pipe over which it checks a worker's health. If the worker dies before it answers,
    the check then lasts for its whole timeout. With the worker's end closed here, it fails at once.
    """

    def start(self) -> None:
        super().start()
        self.child_conn.close()

    def is_alive(self, timeout: float = 5) -> bool:
        try:
            return super().is_alive(timeout)
        except (OSError, EOFError):  # older releases of uvicorn let these through
            return False


def replace_dead_workers_at_once() -> None:
    multiprocess.Process = WorkerProcess  # type: ignore[misc]
