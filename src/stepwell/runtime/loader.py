"""Links an object file into this process."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import weakref
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from stepwell.errors import RunError
from stepwell.target import Target, host

_ELF_SYMBOL = struct.Struct("<IBBHQQ")

# A fork waits for other threads to leave LLVM, or its child could never enter.
_llvm_lock = llvm.ffi.lib._lock
os.register_at_fork(
    before=_llvm_lock.__enter__, after_in_parent=_llvm_lock.__exit__, after_in_child=_llvm_lock.__exit__
)


@functools.cache
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def host_machine() -> Any:
    """An LLVM target machine for any CPU of this architecture."""
    _initialize()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(opt=1, reloc="pic", codemodel="small")


def check_runnable(target: Target) -> None:
    """Refuse code that this CPU would stop at."""
    here = host()
    if target.architecture != here.architecture or ("linux" in target.triple) != ("linux" in here.triple):
        raise RunError(f"the module was compiled for {target.triple}, and this machine is {here.triple}")
    if missing := sorted(target.features - here.features):
        raise RunError(
            f"the module was compiled for {target.cpu}, and this CPU lacks {', '.join(missing)}: "
            "compile it again here, or for a CPU that both machines can stand in for"
        )


def _unload(linked: Any, linker: Any) -> None:
    linked.close()
    linker.close()


class Library:
    """Machine code, which stays in memory as long as this object does."""

    def __init__(self, code: bytes, symbols: Iterable[str], imports: Iterable[tuple[str, int]] = ()) -> None:
        """`imports` are the names and addresses of what it needs beyond the process's global symbols."""
        _initialize()
        self._linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol, address in imports:
            builder.import_symbol(symbol, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        try:
            self._linked = builder.link(self._linker, "code")
        except RuntimeError as error:
            needed = undefined_symbols(code) if "Failed to materialize" in str(error) else []
            missing = ", ".join(name for name in needed if not hasattr(ctypes.pythonapi, name))
            reason = f"nothing defines {missing}" if missing else error
            raise RunError(f"the machine code cannot be loaded: {reason}") from None
        # The code must go before its linker, and the garbage collector keeps no order among the parts of a cycle.
        weakref.finalize(self, _unload, self._linked, self._linker).atexit = False

    def address(self, symbol: str) -> int:
        address: int = self._linked[symbol]
        return address


def undefined_symbols(code: bytes) -> list[str]:
    """The names that an ELF object needs others to define."""
    sections = {section.name(): section.data() for section in llvm.ObjectFileRef.from_data(code).sections()}
    names, table = sections.get(b".strtab", b""), sections.get(b".symtab", b"")
    starts = [start for start, _, _, section, _, _ in _ELF_SYMBOL.iter_unpack(table) if start and section == 0]
    return [names[start : names.index(0, start)].decode(errors="replace") for start in starts]
