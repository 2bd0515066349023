"""What surrounds every compile: forks wait, the garbage collector rests, and a terminal shows progress."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepwell.errors import within_resources
from stepwell.runtime import loader  # noqa: F401 (a fork takes its lock after ours, as a compile does)

if TYPE_CHECKING:
    from stepwell.ir.passes import Observer

_PROGRESS_AFTER_SECONDS = 1


class _Compiles:
    """The threads that are compiling. Any number may at once, but a fork waits for them all.

    Its child would otherwise inherit half-imported passes, LLVM at work on a thread that is gone, and no collector.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.threads: list[int] = []
        self.forks = 0
        self.was_collecting = False

    def enter(self) -> None:
        with self.changed:
            self.changed.wait_for(lambda: not self.forks or threading.get_ident() in self.threads)
            if not self.threads:
                self.was_collecting = gc.isenabled()
                gc.disable()
            self.threads.append(threading.get_ident())

    def leave(self) -> None:
        with self.changed:
            self.threads.remove(threading.get_ident())
            self.changed.notify_all()
            is_last = not self.threads
            if is_last and self.was_collecting:
                gc.enable()
        if not is_last and self.was_collecting and threading.get_ident() not in self.threads:
            gc.collect(0)  # Compiles that always overlap would never be collected.

    def before_fork(self) -> None:
        self.changed.acquire()
        self.forks += 1
        self.changed.wait_for(lambda: set(self.threads) <= {threading.get_ident()})

    def after_fork(self) -> None:
        self.forks -= 1
        self.changed.notify_all()
        self.changed.release()

    def in_child(self) -> None:
        self.changed, self.forks = threading.Condition(), 0


_compiles = _Compiles()
os.register_at_fork(
    before=_compiles.before_fork, after_in_parent=_compiles.after_fork, after_in_child=_compiles.in_child
)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """A compile makes objects by the million and little garbage, so the collector's passes over them are waste."""
    _compiles.enter()
    try:
        with within_resources():
            yield
    finally:
        _compiles.leave()


@contextlib.contextmanager
def progress(name: str) -> Iterator[Observer | None]:
    """On a terminal, a compile that takes more than a second shows the last pass that it finished."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    shape = "compiling {desc}: {n} passes, {elapsed}{postfix}"
    with tqdm(
        desc=name, bar_format=shape, delay=_PROGRESS_AFTER_SECONDS, mininterval=0, miniters=1, leave=False
    ) as bar:

        def after(finished: Any, module: Any) -> None:
            bar.set_postfix_str(finished.name, refresh=False)
            bar.update()

        yield after
