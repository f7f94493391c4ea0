"""Let logic that is written once, as coroutines, serve both the blocking and the asyncio client.

The blocking transport's coroutines never suspend, so one step runs a whole call, with no event loop.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from ads.client.forks import this_process

P = ParamSpec("P")
T = TypeVar("T")


class Sync: ...


class Async: ...


Mode = TypeVar("Mode", Sync, Async)


class Handle(Generic[Mode]):
    """A handle's calls block or must be awaited, like those of the client that it came from."""

    _blocks: bool


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    try:
        call.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a blocking client cannot await")


class dual(Generic[P, T]):
    """This decorator turns a coroutine method into a plain method when the handle is a blocking one."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        def blocking(handle: object, /, *arguments: P.args, **keywords: P.kwargs) -> T:
            return run_blocking(method(handle, *arguments, **keywords))

        self._method, self._blocking = method, update_wrapper(blocking, method)

    @overload
    def __get__(self, handle: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, handle: Handle[Sync], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, handle: Handle[Async], owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, handle: Handle[Any] | None, owner: type) -> Any:
        if handle is None:
            return self._method
        return MethodType(self._blocking if handle._blocks else self._method, handle)


class Closable(Handle[Mode]):
    async def _close(self) -> None:
        raise NotImplementedError

    @dual
    async def close(self) -> None:
        await self._close()

    def __enter__(self) -> Self:
        if not self._blocks:
            raise TypeError("use async with")
        return self

    def __exit__(self, *_: object) -> None:
        run_blocking(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()


class Stream(Handle[Mode], Generic[Mode, T]):
    """Iterate over a stream with `for`, or with `async for` if its client is async."""

    def __init__(self, blocks: bool, more: Callable[[], Coroutine[Any, Any, Sequence[T | Exception]]]) -> None:
        """`more` returns the next items, or none at the end. An exception among them is raised when it is reached."""
        self._blocks = blocks
        self._more = more
        self._ready: deque[T | Exception] = deque()
        self._fetchers: dict[tuple[int, int], object] = {}

    async def _fetch(self) -> None:
        """Fetch for one reader at a time, since two would get the same page twice or split an event between them."""
        process, fetcher = this_process(), object()
        try:
            if self._fetchers.setdefault(process, fetcher) is not fetcher:
                raise RuntimeError("another thread or task is waiting for this iterator's next item")
            if not self._ready:
                self._ready.extend(await self._more())
        finally:
            if self._fetchers.get(process) is fetcher:
                del self._fetchers[process]

    def _next(self, end: type[Exception]) -> T:
        if not self._ready:
            raise end
        if isinstance(found := self._ready.popleft(), Exception):
            raise found
        return found

    def __iter__(self: "Stream[Sync, T]") -> "Stream[Sync, T]":
        if not self._blocks:
            raise TypeError("use async for")
        return self

    def __next__(self) -> T:
        if not self._ready:
            run_blocking(self._fetch())
        return self._next(StopIteration)

    def __aiter__(self: "Stream[Async, T]") -> "Stream[Async, T]":
        return self

    async def __anext__(self) -> T:
        if not self._ready:
            await self._fetch()
        return self._next(StopAsyncIteration)
