"""Dot products of narrow numbers, on the instructions that the target has, or else in plain vector arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.backend.arithmetic import native
from stepwell.backend.function import (
    Function,
    intrinsic_suffix,
    literal,
    llvm_type,
    translates,
)
from stepwell.backend.vectors import shuffle
from stepwell.ir import Operation

# By the number of i32 lanes: the feature, then the intrinsics pmaddwd and pmaddubsw.
_X86_MULTIPLY_ADD = {
    4: ("ssse3", "llvm.x86.sse2.pmadd.wd", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    8: ("avx2", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"),
}
_X86_SIGN = {4: "llvm.x86.ssse3.psign.b.128", 8: "llvm.x86.avx2.psign.b"}
_BF16_DOTS = {
    "avx512bf16": {lanes: f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}" for lanes in (4, 8, 16)},
    "bf16": {4: "llvm.aarch64.neon.bfdot.v4f32.v8bf16"},
}


class _Dot:
    """`stepwell.dot`, on the best instructions that the target has for its width."""

    def __init__(self, f: Function, op: Operation, start: str | None = None) -> None:
        """`start` is added to the result."""
        self.f, self.start = f, start
        self.lanes, self.bits, self.unsigned = op.result.type.size, op["bits"], op["lhs_unsigned"]
        self.largest = op["largest_lhs"]
        self.words = llvm_type(op.result.type)
        self.parts = f"<{self.lanes * 32 // self.bits} x i{self.bits}>"
        self.pairs = [
            (self._split(f.typed(left)), self._split(f.typed(right)))
            for left, right in zip(op.group("lhs"), op.group("rhs"), strict=True)
        ]

    def _split(self, typed: str) -> str:
        return f"{self.parts} {self.f.emit(f'bitcast {typed} to {self.parts}')}"

    def _sum(self, type_: str, terms: Sequence[str]) -> str:
        total = terms[0]
        for term in terms[1:]:
            total = self.f.emit(f"add {type_} {total}, {term}")
        return total

    def _added(self, terms: Sequence[str]) -> str:
        return self._sum(self.words, [*terms, self.start] if self.start else terms)

    def _chain(self, intrinsic: str, pairs: Sequence[tuple[str, str]]) -> str:
        total = self.start or "zeroinitializer"
        for pair in pairs:
            total = self.f.call(intrinsic, self.words, [f"{self.words} {total}", *pair])
        return total

    def _move_signs(self) -> list[tuple[str, str]]:
        """|a| * (b with a's sign) = a * b, with the left operand unsigned as x86 wants it."""
        f, pairs, count = self.f, [], 4 * self.lanes
        for left, right in self.pairs:
            magnitude = f.call(f"llvm.abs.v{count}i8", self.parts, [left, "i1 false"])
            if self.lanes in _X86_SIGN:
                signed = f.call(_X86_SIGN[self.lanes], self.parts, [right, left])
            else:
                negative = f.emit(f"icmp slt {left}, zeroinitializer")
                negated = f.emit(f"sub {self.parts} zeroinitializer, {right.removeprefix(self.parts)}")
                signed = f.emit(f"select <{count} x i1> {negative}, {self.parts} {negated}, {right}")
            pairs.append((f"{self.parts} {magnitude}", f"{self.parts} {signed}"))
        return pairs

    def _x86_bytes(self, pmaddwd: str, pmaddubsw: str) -> str | None:
        features = self.f.program.target.features
        if not self.unsigned and self.largest is None:
            return None
        if "avx512vnni" in features or ("avxvnni" in features and self.lanes < 16):
            pairs = self.pairs if self.unsigned else self._move_signs()
            return self._chain(f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", pairs)
        largest_product = (128 if self.unsigned else 127) * max(1, self.largest or 255)
        batch = 32767 // (2 * largest_product)  # How many results of pmaddubsw fit in 16 bits.
        if not batch:
            return None
        halves = f"<{2 * self.lanes} x i16>"
        sums = [self.f.call(pmaddubsw, halves, pair) for pair in (self.pairs if self.unsigned else self._move_signs())]
        batches = [self._sum(halves, sums[start : start + batch]) for start in range(0, len(sums), batch)]
        ones = f"{halves} splat (i16 1)"
        return self._added([self.f.call(pmaddwd, self.words, [f"{halves} {x}", ones]) for x in batches])

    def _plain(self) -> str:
        f, count = self.f, 32 // self.bits
        wide = f"<{self.lanes * count} x i32>"
        products = []
        for left, right in self.pairs:
            widened = f.emit(f"{'zext' if self.unsigned else 'sext'} {left} to {wide}")
            products.append(f.emit(f"mul {wide} {widened}, {f.emit(f'sext {right} to {wide}')}"))
        total, vector = f"{wide} {self._sum(wide, products)}", f"<{self.lanes} x i32>"
        columns = [shuffle(f, total, total, range(part, self.lanes * count, count)) for part in range(count)]
        return self._added([f.emit(f"bitcast {vector} {self._sum(vector, columns)} to {self.words}")])

    def translate(self) -> str:
        features = self.f.program.target.features
        fits_signed = not self.unsigned or (self.largest is not None and self.largest < 1 << (self.bits - 1))
        if self.bits == 8 and self.lanes == 4 and "dotprod" in features and fits_signed:
            return self._chain("llvm.aarch64.neon.sdot.v4i32.v16i8", self.pairs)
        feature, pmaddwd, pmaddubsw = _X86_MULTIPLY_ADD.get(self.lanes, ("", "", ""))
        if feature in features and self.bits == 16 and fits_signed:
            return self._added([self.f.call(pmaddwd, self.words, pair) for pair in self.pairs])
        return (feature in features and self.bits == 8 and self._x86_bytes(pmaddwd, pmaddubsw)) or self._plain()


def _bf16_dot(f: Function, op: Operation, start: str | None = None) -> str:
    type_, floats, words = op.result.type, llvm_type(op.result.type), llvm_type(op.operands[0].type)
    total, pairs = start or literal(-0.0, type_), f"<{2 * type_.size} x bfloat>"
    for feature, intrinsics in _BF16_DOTS.items():
        if feature in f.program.target.features and type_.size in intrinsics:
            operands = [f"{pairs} {f.emit(f'bitcast {f.typed(x)} to {pairs}')}" for x in op.operands]
            return f.call(intrinsics[type_.size], floats, [f"{floats} {total}", *operands])
    for name, number in (("and", -1 << 16), ("shl", 16)):
        halves = (f.once(f"{name} {f.typed(x)}, {literal(number, x.type)}") for x in op.operands)
        factors = [f"{floats} {f.once(f'bitcast {words} {x} to {floats}')}" for x in halves]
        total = f.call(f"llvm.fmuladd.{intrinsic_suffix(type_)}", floats, [*factors, f"{floats} {total}"])
    return total


_DOTS: dict[str, Callable[[Function, Operation, str | None], str]] = {
    "stepwell.dot": lambda f, op, start: _Dot(f, op, start).translate(),
    "stepwell.dot_bf16": _bf16_dot,
}
_SUMS = {"arith.addi": "add", "arith.addf": "fadd"}


def _added_dot(op: Operation) -> Operation | None:
    """A dot that only this sum reads. The instructions add to an accumulator, and LLVM does not fold a sum into one."""
    dots = (x.made_by(*_DOTS) for x in op.operands if len(x.uses) == 1 and op.operands.count(x) == 1)
    return next((dot for dot in dots if dot and dot.parent is op.parent), None) if op.name in _SUMS else None


@translates(*_DOTS)
def _dot(f: Function, op: Operation) -> str | None:
    return None if any(_added_dot(user) is op for user in op.result.uses) else _DOTS[op.name](f, op, None)


@translates(*_SUMS)
def _add(f: Function, op: Operation) -> str:
    left, right = op.operands
    if dot := _added_dot(op):
        return _DOTS[dot.name](f, dot, f[right if left is dot.result else left])
    return f.emit(f"{_SUMS[op.name]} {native(op, left.type)} {f[left]}, {f[right]}")
