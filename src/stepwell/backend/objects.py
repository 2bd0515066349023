"""Gathers a program's object files: from the cache, or from LLVM, which works on other threads beside the passes."""

from __future__ import annotations

import queue
import threading
from collections import deque
from typing import Self

from stepwell import cache
from stepwell.backend.machine import Job
from stepwell.target import Target


class Objects:
    """Use it in a `with` block, whose end stops the threads."""

    def __init__(self, target: Target, on_disk: bool, cpus: int = 1) -> None:
        self.target, self._on_disk, self._cpus = target, on_disk, cpus
        self._codes: dict[str, bytes] = {}
        self._waiting: queue.SimpleQueue[tuple[str, Job] | None] = queue.SimpleQueue()
        self._finished: deque[tuple[str, Job]] = deque()
        self._workers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while item := self._take():
            item[1].close()
        self._stop()
        for _key, job in self._finished:
            job.close()

    def has(self, key: str) -> bool:
        """Whether this key needs no compiling. An object that the cache has for it becomes part of the program."""
        if key not in self._codes and (code := cache.get_object(key, self._on_disk)) is not None:
            self._codes[key] = code
        return key in self._codes

    def start(self, key: str, text: str) -> None:
        """Have LLVM text compiled."""
        self._codes[key] = b""
        self._waiting.put((key, Job(text, self.target)))
        if len(self._workers) < min(self._cpus - 1, self._waiting.qsize()):
            worker = threading.Thread(target=self._work, name="stepwell-llvm")
            worker.start()
            self._workers.append(worker)
        self._collect()

    def add(self, text: str) -> None:
        """Have LLVM text compiled, unless the cache has an object that was made from the same text."""
        if not self.has(key := cache.object_key(text, self.target.facts, cache.compiler())):
            self.start(key, text)

    def finish(self) -> list[bytes]:
        """Join in compiling what is left, and return the objects in the order that they were asked for."""
        while item := self._take():
            self._run(item)
        self._stop()
        self._collect()
        cache.put_objects(self._codes, self._on_disk)
        return list(self._codes.values())

    def _take(self) -> tuple[str, Job] | None:
        try:
            return self._waiting.get_nowait()
        except queue.Empty:
            return None

    def _run(self, item: tuple[str, Job]) -> None:
        try:
            item[1].run()
        finally:
            self._finished.append(item)

    def _work(self) -> None:
        while item := self._waiting.get():
            self._run(item)

    def _stop(self) -> None:
        for _ in self._workers:
            self._waiting.put(None)
        while self._workers:
            self._workers[-1].join()
            self._workers.pop()

    def _collect(self) -> None:
        while self._finished:
            key, job = self._finished[0]
            self._codes[key] = job.result()
            self._finished.popleft()[1].close()
