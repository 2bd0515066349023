"""The ops that move lanes of 1-D vectors, and integer dot products."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stepwell.backend.arithmetic import splat
from stepwell.backend.function import (
    Function,
    intrinsic_suffix,
    is_stack_of_rows,
    literal,
    llvm_type,
    translates,
)
from stepwell.dialects.vector import is_scalable
from stepwell.ir import Operation, Type, VectorType
from stepwell.ir.types import f32

_FENCED_LANES = 16
_REDUCTIONS = {
    "add": "add",
    "mul": "mul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "minnumf": "min",
    "maxnumf": "max",
    "minimumf": "minimum",
    "maximumf": "maximum",
}
# By the number of i32 lanes: the feature, then the intrinsics pmaddwd and pmaddubsw.
_X86_MULTIPLY_ADD = {
    4: ("ssse3", "llvm.x86.sse2.pmadd.wd", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    8: ("avx2", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"),
}
_X86_SIGN = {4: "llvm.x86.ssse3.psign.b.128", 8: "llvm.x86.avx2.psign.b"}


def _shuffle(f: Function, left: str, right: str, mask: Iterable[int]) -> str:
    lanes = ["i32 poison" if lane < 0 else f"i32 {lane}" for lane in mask]
    return f.emit(f"shufflevector {left}, {right}, <{len(lanes)} x i32> <{', '.join(lanes)}>")


@translates("vector.broadcast", "vector.splat")
def _broadcast(f: Function, op: Operation) -> str:
    (source,), type_ = op.operands, op.result.type
    if not isinstance(source.type, VectorType):
        return splat(f, f.typed(source), type_)
    if source.type.size == type_.size:
        return f[source]
    return f.emit(f"shufflevector {f.typed(source)}, {f.typed(source)}, <{type_.size} x i32> zeroinitializer")


def _lane(f: Function, op: Operation, vector: Type) -> str:
    (position,) = op["static_position"] or (0,)
    if position is not None:
        return f"i64 {position}"
    last = f.emit(f"sub i64 {f.lane_count(vector)}, 1") if is_scalable(vector) else vector.size - 1
    return f"i64 {f.call('llvm.umin.i64', 'i64', [f.typed(op.operands[-1]), f'i64 {last}'])}"


@translates("vector.extract")
def _extract(f: Function, op: Operation) -> str:
    vector = op.operands[0]
    if isinstance(op.result.type, VectorType):
        return f.parts[vector][op["static_position"][0] if is_stack_of_rows(vector.type) else 0]
    return f.emit(f"extractelement {f.typed(vector)}, {_lane(f, op, vector.type)}")


@translates("vector.insert")
def _insert(f: Function, op: Operation) -> str | Sequence[str]:
    value, vector = op.operands[:2]
    if is_stack_of_rows(vector.type):
        return [f[value] if (number,) == op["static_position"] else row for number, row in enumerate(f.parts[vector])]
    if isinstance(value.type, VectorType):
        return f[value]
    return f.emit(f"insertelement {f.typed(vector)}, {f.typed(value)}, {_lane(f, op, vector.type)}")


@translates("vector.from_elements")
def _from_elements(f: Function, op: Operation) -> str:
    vector = "poison"
    for lane, value in enumerate(op.operands):
        vector = f.emit(f"insertelement {llvm_type(op.result.type)} {vector}, {f.typed(value)}, i32 {lane}")
    return vector


def _is_inside_transpose(shuffle: Operation) -> bool:
    """Whether it is a step of a large transpose. A fence stops LLVM's long and fruitless search for fewer steps."""
    type_, steps = shuffle.result.type, [shuffle, *shuffle.result.uses]
    is_large = type_.element is f32 and type_.size == _FENCED_LANES and len(steps) == 3
    return is_large and all(x.name == "vector.shuffle" and x.operands[0] is not x.operands[1] for x in steps)


@translates("vector.shuffle")
def _shuffle_op(f: Function, op: Operation) -> str:
    first, second = (x.type.size for x in op.operands)
    lanes = max(first, second)

    def widened(typed: str, size: int) -> str:
        if size == lanes:
            return typed
        padded = _shuffle(f, typed, typed, [min(lane, size - 1) for lane in range(lanes)])
        return f"<{lanes} x {llvm_type(op.result.type.element)}> {padded}"

    mask = [max(lane, 0) if lane < first else lane - first + lanes for lane in op["mask"]]
    shuffled = _shuffle(f, widened(f.typed(op.operands[0]), first), widened(f.typed(op.operands[1]), second), mask)
    if f.program.target.vector_bytes != op.result.type.nbytes or not _is_inside_transpose(op):
        return shuffled
    held = llvm_type(op.result.type)
    return f.call(f"llvm.arithmetic.fence.{intrinsic_suffix(op.result.type)}", held, [f"{held} {shuffled}"])


@translates("vector.step")
def _step(f: Function, op: Operation) -> str:
    type_ = op.result.type
    if not is_scalable(type_):
        return f"<{', '.join(f'i64 {lane}' for lane in range(type_.size))}>"
    return f.call(f"llvm.stepvector.{intrinsic_suffix(type_)}", llvm_type(type_), [])


@translates("vector.vscale")
def _vscale(f: Function, op: Operation) -> str:
    return f.call("llvm.vscale.i64", "i64", [])


@translates("vector.create_mask")
def _create_mask(f: Function, op: Operation) -> str:
    """SVE's `whilelo`."""
    type_, count = op.result.type, f.call("llvm.smax.i64", "i64", [f.typed(op.operands[0]), "i64 0"])
    name = f"llvm.get.active.lane.mask.{intrinsic_suffix(type_)}.i64"
    return f.call(name, llvm_type(type_), ["i64 0", f"i64 {count}"])


@translates("vector.reduction")
def _reduce(f: Function, op: Operation) -> str:
    vector, scalar = op.operands[0], llvm_type(op.result.type)
    name, type_, typed = _REDUCTIONS[op["kind"]], vector.type, f.typed(vector)
    if is_scalable(type_) and name == "mul":  # SVE has no instruction for it.

        def multiply(lane: str, product: str) -> str:
            factor = f.emit(f"extractelement {typed}, i64 {lane}")
            return f.emit(f"{'f' * type_.is_float}mul {scalar} {product}, {factor}")

        return f.over_lanes(type_, scalar, literal(1, type_.element), multiply)
    if len(op.operands) == 2:
        type_ = VectorType([type_.size + 1], type_.element)
        longer = _shuffle(f, typed, typed, range(type_.size))
        inserted = f.emit(f"insertelement {llvm_type(type_)} {longer}, {f.typed(op.operands[1])}, i32 {type_.size - 1}")
        typed = f"{llvm_type(type_)} {inserted}"
    intrinsic = f"llvm.vector.reduce.{'f' * type_.is_float}{name}.{intrinsic_suffix(type_)}"
    if not type_.is_float or name not in ("add", "mul"):
        return f.call(intrinsic, scalar, [typed])
    start = f"{scalar} {literal(-0.0 if name == 'add' else 1.0, type_.element)}"
    return f.call(intrinsic, scalar, [start, typed], flags="reassoc ")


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
        columns = [_shuffle(f, total, total, range(part, self.lanes * count, count)) for part in range(count)]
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


def _added_dot(op: Operation) -> Operation | None:
    """A dot that only this sum reads. The instructions add to an accumulator, and LLVM does not fold a sum into one."""
    dots = (x.made_by("stepwell.dot") for x in op.operands if len(x.uses) == 1 and op.operands.count(x) == 1)
    return next((dot for dot in dots if dot and dot.parent is op.parent), None) if op.name == "arith.addi" else None


@translates("stepwell.dot")
def _dot(f: Function, op: Operation) -> str | None:
    return None if any(_added_dot(user) is op for user in op.result.uses) else _Dot(f, op).translate()


@translates("arith.addi")
def _add(f: Function, op: Operation) -> str:
    left, right = op.operands
    if dot := _added_dot(op):
        return _Dot(f, dot, f[right if left is dot.result else left]).translate()
    return f.emit(f"add {f.typed(left)}, {f[right]}")
