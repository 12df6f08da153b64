"""The two clients. Their methods are the functions of `calls`, carried out."""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self

import httpx

from . import calls
from .async_pools import AsyncPools
from .attempts import Attempts
from .batches import batches
from .bodies import encode
from .calls import Call, Result
from .campaigns import gathering, select_calls
from .forking import PerProcess
from .pools import Pool
from .proxies import proxy_advice
from .results import ApiError, Feedback, Id, Pull, Receipt

Arguments = ParamSpec("Arguments")

DEFAULT_URL = "http://127.0.0.1:8000"


def _sync(describe: Callable[Arguments, Call[Result]]) -> Callable[Concatenate["Client", Arguments], Result]:
    def method(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return client._carry_out(describe(*args, **kwargs))

    return _as_method(method, describe)


def _async(
    describe: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    async def method(client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await client._carry_out(describe(*args, **kwargs))

    return _as_method(method, describe)


def _as_method(method: Result, describe: Callable[..., Any]) -> Result:
    """Give `help` and `create_autospec` the arguments of `describe`, after a `self`."""
    parameters = inspect.signature(describe).parameters.values()
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    shown = {"__signature__": inspect.Signature([this, *parameters]), "__name__": describe.__name__}
    for name, value in (shown | {"__doc__": describe.__doc__}).items():
        setattr(method, name, value)
    return method


class Client:
    """Keep one for good: threads may share it, and so may the processes that fork from it.

    `timeout` is in seconds, for each attempt. Further options, such as `verify`, go to `httpx.Client`.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, key: str | None = None, timeout: float = 1.0, retries: int = 2, **options: Any
    ) -> None:
        self._pool = PerProcess(lambda: Pool(url, key, options))
        self._attempts = partial(Attempts, timeout=timeout, retries=retries, proxy_advice=proxy_advice(url, options))

    select = _sync(calls.select)
    select_batch = _sync(calls.select_batch)
    select_slate = _sync(calls.select_slate)
    short = _sync(calls.short)
    long = _sync(calls.long)
    signal = _sync(calls.signal)
    void = _sync(calls.void)
    put_experiment = _sync(calls.put_experiment)
    get_experiment = _sync(calls.get_experiment)
    list_experiments = _sync(calls.list_experiments)
    delete_experiment = _sync(calls.delete_experiment)
    patch_experiment = _sync(calls.patch_experiment)
    changes = _sync(calls.changes)
    void_pulls = _sync(calls.void_pulls)
    preview = _sync(calls.preview)
    history = _sync(calls.history)
    stats = _sync(calls.stats)
    arms = _sync(calls.arms)
    pulls = _sync(calls.pulls)
    search = _sync(calls.search)
    imports = _sync(calls.imports)
    add_import_part = _sync(calls.add_import_part)
    add_import = _sync(calls.add_import)
    delete_import = _sync(calls.delete_import)

    def select_each(
        self, experiment: str, requests: Iterable[Mapping[str, Any]], *, request_id: Id | None = None
    ) -> list[Pull]:
        """One pull for each of any number of requests, which may have the fields that `select` takes."""
        with gathering() as pulls:
            for call in select_calls(experiment, requests, request_id):
                pulls += self._carry_out(call)
        return pulls

    def feedback_batch(self, items: Iterable[Feedback]) -> list[Receipt]:
        """Post any number of rewards. An item that fails raises nothing: its receipt has the `code` and `detail`."""
        return [receipt for call in batches(items) for receipt in self._carry_out(call)]

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _http(self) -> httpx.Client:
        return self._pool.get().http

    def _carry_out(self, call: Call[Result]) -> Result:
        if call.path is None:
            return call.read(None)
        attempts: Attempts[Result] = self._attempts(call)
        try:
            content = encode(call.body)
        except ApiError as refusal:
            return attempts.refused(refusal)
        for pause, timeout in attempts:
            time.sleep(pause)
            try:
                response = self._pool.get().send(call, content, timeout)
            except (httpx.RequestError, OSError) as error:
                attempts.failed(error)
            else:
                if attempts.is_final(response):
                    return attempts.result(response)
        return attempts.give_up()


class AsyncClient:
    """`Client` for asyncio. Event loops may share it, in turn or in several threads.

    Further options go to `httpx.AsyncClient`.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, key: str | None = None, timeout: float = 1.0, retries: int = 2, **options: Any
    ) -> None:
        self._pools = PerProcess(lambda: AsyncPools(url, key, options))
        self._attempts = partial(Attempts, timeout=timeout, retries=retries, proxy_advice=proxy_advice(url, options))

    select = _async(calls.select)
    select_batch = _async(calls.select_batch)
    select_slate = _async(calls.select_slate)
    short = _async(calls.short)
    long = _async(calls.long)
    signal = _async(calls.signal)
    void = _async(calls.void)
    put_experiment = _async(calls.put_experiment)
    get_experiment = _async(calls.get_experiment)
    list_experiments = _async(calls.list_experiments)
    delete_experiment = _async(calls.delete_experiment)
    patch_experiment = _async(calls.patch_experiment)
    changes = _async(calls.changes)
    void_pulls = _async(calls.void_pulls)
    preview = _async(calls.preview)
    history = _async(calls.history)
    stats = _async(calls.stats)
    arms = _async(calls.arms)
    pulls = _async(calls.pulls)
    search = _async(calls.search)
    imports = _async(calls.imports)
    add_import_part = _async(calls.add_import_part)
    add_import = _async(calls.add_import)
    delete_import = _async(calls.delete_import)

    async def select_each(
        self, experiment: str, requests: Iterable[Mapping[str, Any]], *, request_id: Id | None = None
    ) -> list[Pull]:
        """One pull for each of any number of requests, which may have the fields that `select` takes."""
        with gathering() as pulls:
            for call in select_calls(experiment, requests, request_id):
                pulls += await self._carry_out(call)
        return pulls

    async def feedback_batch(self, items: Iterable[Feedback]) -> list[Receipt]:
        """Post any number of rewards. An item that fails raises nothing: its receipt has the `code` and `detail`."""
        return [receipt for call in batches(items) for receipt in await self._carry_out(call)]

    async def aclose(self) -> None:
        await self._pools.get().aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _carry_out(self, call: Call[Result]) -> Result:
        if call.path is None:
            return call.read(None)
        attempts: Attempts[Result] = self._attempts(call)
        try:
            content = encode(call.body)
        except ApiError as refusal:
            return attempts.refused(refusal)
        pool = await self._pools.get().of_running_loop()
        for pause, timeout in attempts:
            await asyncio.sleep(pause)
            try:
                response = await pool.send(call, content, timeout)
            # asyncio looks names up in an executor, which raises RuntimeError once the main thread has ended.
            except (httpx.RequestError, OSError, RuntimeError) as error:
                attempts.failed(error)
            else:
                if attempts.is_final(response):
                    return attempts.result(response)
        return attempts.give_up()
