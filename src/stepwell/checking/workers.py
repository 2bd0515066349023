"""Runs a function on many items in other processes, so that a crash or a hang loses one item and no more."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Lost:
    """Stands for the result of an item whose process did not answer."""

    reason: str


def _serve(function: Callable[[Any], Any], connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(function(connection.recv()))


class Worker:
    """A process that applies `function`, which must be importable, to one item at a time."""

    def __init__(self, function: Callable[[Any], Any], timeout: float) -> None:
        self.function, self.timeout = function, timeout
        self.deadline = 0.0
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(self.function, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def send(self, item: Any) -> None:
        self.connection.send(item)
        self.deadline = time.monotonic() + self.timeout

    def receive(self) -> Any:
        """The result, or else `Lost`, and then a new process takes over."""
        reason = f"it took more than {self.timeout:g} seconds"
        try:
            if self.connection.poll(max(self.deadline - time.monotonic(), 0)):
                return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode or 0
            reason = f"its process ended with {signal.Signals(-code).name if code < 0 else f'status {code}'}"
        self.stop()
        self._start()
        return Lost(reason)


def run_apart(
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int, timeout: float
) -> Iterator[tuple[Item, Result | Lost]]:
    """Each item with its result, as they finish."""
    waiting = list(items)[::-1]
    workers = [Worker(function, timeout) for _ in waiting[:jobs]]
    busy: dict[Worker, Item] = {}
    try:
        while waiting or busy:
            for worker in workers:
                if waiting and worker not in busy:
                    busy[worker] = waiting.pop()
                    worker.send(busy[worker])
            ready = wait([w.connection for w in busy], max(min(w.deadline for w in busy) - time.monotonic(), 0))
            for worker in [w for w in busy if w.connection in ready or w.deadline <= time.monotonic()]:
                yield busy.pop(worker), worker.receive()
    finally:
        for worker in workers:
            worker.stop()
