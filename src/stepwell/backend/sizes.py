"""Computes symbolic sizes in LLVM."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.sizes import Atom, Size, Symbol, is_symbolic, surely


class SizeCode:
    """`emit` writes a pure instruction and names its result. `%sizes` holds the value of each symbol."""

    def __init__(self, emit: Callable[[str], str]) -> None:
        self.emit = emit

    def arithmetic(self, name: str, x: str, y: str) -> str:
        return self.emit(f"{name} i64 {x}, {y}")

    def of(self, size: int | None) -> str:
        if not isinstance(size, Size):
            return str(size)
        total = str(size.terms.get((), 0))
        for atoms, factor in size.terms.items():
            product = str(factor)
            for atom in atoms:
                product = self.arithmetic("mul", self._atom(atom), product) if product != "1" else self._atom(atom)
            if atoms:
                total = product if total == "0" else self.arithmetic("add", total, product)
        return total

    def _atom(self, atom: Atom) -> str:
        emit = self.emit
        if isinstance(atom, Symbol):
            return emit(f"load i64, ptr {emit(f'getelementptr i64, ptr %sizes, i64 {atom.number}')}")
        x, y = self.of(atom.x), self.of(atom.y)
        if atom.name == "max":
            return emit(f"call i64 @llvm.smax.i64(i64 {x}, i64 {y})")
        y = emit(f"call i64 @llvm.smax.i64(i64 {y}, i64 1)") if is_symbolic(atom.y) else y
        if surely(atom.x, 0):
            return emit(f"udiv i64 {x}, {y}")
        below = emit(f"ashr i64 {x}, 63")  # ~(~x / y) rounds a negative x down.
        quotient = emit(f"udiv i64 {emit(f'xor i64 {below}, {x}')}, {y}")
        return emit(f"xor i64 {below}, {quotient}")
