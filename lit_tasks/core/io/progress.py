"""Progress bars and threads for the work outside training: indexing, converting, predicting."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from threading import Event
from typing import TypeVar, cast

from rich import get_console
from rich.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")


def tracked(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """``items``, with a bar on a terminal."""
    shown = get_console().is_terminal or get_console().is_jupyter
    return track(items, description, total, transient=True) if shown else items


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """``items``, none of which is None, with the next one made in a thread meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def consume_in_thread(items: Iterable[Item], consume: Callable[[Iterator[Item]], None]) -> None:
    """``consume(items)`` in a thread, while this one makes the next item, which is never None.

    An error on either side stops both, and is raised here.
    """
    queue: Queue[Item | None] = Queue(1)
    stopped = Event()

    def work() -> None:
        taken = cast(Iterator[Item], iter(queue.get, None))
        try:
            consume(taken)
        finally:
            stopped.set()
            # So that the other side never waits for room.
            deque(taken, 0)

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work)
        try:
            for item in items:
                queue.put(item)
                if stopped.is_set():
                    break
        finally:
            queue.put(None)
    outcome.result()


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], description: str | None
) -> Iterator[Result]:
    """``map`` on a thread per core, in order, with few results in memory, and perhaps a bar."""
    threads = core_count()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in tracked(items, description) if description else items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
