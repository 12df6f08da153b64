"""`serve` and `demo`."""

import asyncio
import logging.config
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Option

from ..schema.problems import InputError, explain
from ..store.interface import Store, StoreUnavailableError

_WORKER_START_SECONDS = 60  # with little processor time, the imports alone take longer than uvicorn would wait


def _flag(text: str, default: str) -> Any:
    return Option(help=text, show_default=default)


def serve(
    store: Annotated[str | None, _flag("A SQLite or Redis URL.", "sqlite:///afterpull.db")] = None,
    host: Annotated[str | None, _flag("Any address but loopback needs keys.", "127.0.0.1")] = None,
    port: Annotated[int | None, _flag("The port to listen on.", "8000")] = None,
    workers: Annotated[int | None, _flag("Processes; about one a core.", "1")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of experiments to create if they are missing.")] = None,
    keys: Annotated[Path | None, Option(help="A TOML file of named keys. A change to it needs no restart.")] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Serve any address without keys.")] = False,
    deadline: Annotated[float | None, _flag("Seconds to wait for the store before a 503.", "2")] = None,
    queue_limit: Annotated[int | None, _flag("Pulls and rewards that may wait in a worker.", "100000")] = None,
    keep_alive: Annotated[int | None, _flag("Seconds to keep an idle connection open.", "75")] = None,
    accept_data_loss: Annotated[
        bool,
        Option("--accept-data-loss", help="Use a Redis that may evict or forget data, and wait for no replica."),
    ] = False,
    log_level: Annotated[str | None, _flag("debug, info, warning or error.", "info")] = None,
    access_log: Annotated[bool, Option("--access-log", help="Log every request.")] = False,
) -> None:
    """Run the service. Each flag is also a variable, such as AFTERPULL_STORE."""
    flags = dict(locals())
    import uvicorn
    from pydantic import ValidationError

    from ..commit.metrics import SHARED_FOLDER
    from ..server.logs import log_config
    from ..server.protocol import LimitedProtocol
    from ..server.settings import PREFIX, Settings
    from ..server.supervision import replace_dead_workers_at_once

    # Workers are processes of their own, and read their settings from the environment.
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    os.environ |= {PREFIX + name.upper(): str(value) for name, value in given.items()}
    try:
        settings = Settings()
    except ValidationError as error:
        raise InputError(explain(error.errors())) from None
    settings.experiments()
    settings.access()
    logging.config.dictConfig(log_config(settings.log_level))
    asyncio.run(_refuse_unusable(settings.new_store(), settings.deadline))

    _exit_cleanly_on_sigterm()
    replace_dead_workers_at_once()
    with TemporaryDirectory(prefix="afterpull-") as shared:
        if settings.workers > 1:
            os.environ[SHARED_FOLDER] = shared
        uvicorn.run(
            "afterpull.server.factory:from_environment",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http=LimitedProtocol,
            lifespan="on",
            ws="none",
            log_config=log_config(settings.log_level),
            access_log=settings.access_log,
            proxy_headers=settings.access_log,
            server_header=False,
            timeout_keep_alive=settings.keep_alive,
            timeout_worker_healthcheck=_WORKER_START_SECONDS,
            timeout_graceful_shutdown=round(settings.deadline) + 8,
        )


def demo(
    port: Annotated[int, Option(min=0, max=65_535)] = 8000,
    seconds: Annotated[float | None, Option(help="Stop after this long.", show_default="run until Ctrl-C")] = None,
) -> None:
    """Serve simulated ad traffic in which the most clicked ad is not the best seller. Nothing is kept."""
    from ..server.demo import run_demo

    _exit_cleanly_on_sigterm()
    with TemporaryDirectory(prefix="afterpull-") as folder, suppress(KeyboardInterrupt):
        asyncio.run(run_demo(Path(folder), port, seconds))


def _exit_cleanly_on_sigterm() -> None:
    """uvicorn drains, then raises the signal again."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


async def _refuse_unusable(store: Store, deadline: float) -> None:
    """Fail here, once and in plain words. A store that is only away is the workers' to wait for."""
    try:
        with suppress(StoreUnavailableError, TimeoutError):
            await asyncio.wait_for(store.open(), deadline)
    finally:
        await store.close()
