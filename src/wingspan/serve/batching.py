"""Running the requests that have arrived together as one batch."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST = 256


class Batcher(Generic[Item, Result]):
    """Runs one batch at a time in a thread. Requests that come meanwhile form the next batch.

    So a lone request never waits for company, and batches grow with the load.
    """

    def __init__(self, run: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._run = run
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
            results = await asyncio.to_thread(self._attempt, [item for item, _ in batch])
            for (_, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _attempt(self, items: Sequence[Item]) -> list[Result | Exception]:
        """Run the items. If that fails each is run alone, so that only the bad ones fail."""
        try:
            return list(self._run(items))
        except Exception as error:  # noqa: BLE001  It is raised in the request that caused it.
            if len(items) == 1:
                return [error]
        return [result for item in items for result in self._attempt([item])]
