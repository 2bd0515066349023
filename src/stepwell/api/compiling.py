"""What surrounds every compile: its turn, the garbage collector's rest, and its progress on a terminal."""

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

# Compiles hold the GIL or LLVM's lock throughout, so they lose little by taking turns. A fork takes a turn too, or
# its child would inherit half-imported passes and a collector that is off.
_turn = threading.RLock()
os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """A compile makes objects by the million and little garbage, so the collector's passes over them are waste."""
    with _turn, within_resources():
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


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
