"""The ops that move lanes of 1-D vectors."""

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
from stepwell.sizes import round_up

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


def shuffle(f: Function, left: str, right: str, mask: Iterable[int]) -> str:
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


def _is_inside_transpose(op: Operation) -> bool:
    """Whether it is a step of a large transpose. A fence stops LLVM's long and fruitless search for fewer steps."""
    type_, steps = op.result.type, [op, *op.result.uses]
    is_large = type_.element is f32 and type_.size == _FENCED_LANES and len(steps) == 3
    return is_large and all(x.name == "vector.shuffle" and x.operands[0] is not x.operands[1] for x in steps)


def _fenced_bytes(f: Function, left: str, right: str, mask: Sequence[int], unit: int) -> str:
    """A shuffle that LLVM cannot see through. A fence takes floats, so the bytes are padded to a multiple of `unit`."""
    count = round_up(len(mask), unit)
    bytes_, floats = f"<{count} x i8>", f"<{count // 4} x float>"
    shuffled = f.emit(f"bitcast {bytes_} {shuffle(f, left, right, [*mask, *[-1] * (count - len(mask))])} to {floats}")
    fenced = f.call(f"llvm.arithmetic.fence.v{count // 4}f32", floats, [f"{floats} {shuffled}"])
    return f"{bytes_} {f.emit(f'bitcast {floats} {fenced} to {bytes_}')}"


def _spread_bytes(f: Function, left: str, right: str, lanes: int, mask: list[int]) -> str:
    """On AVX-512, LLVM 22 moves a shuffle that repeats bytes past the arithmetic on them, and back, without end.

    And it inserts each lane by itself, if it can see that the source was loaded in pieces.
    """
    if lanes < 16 and max(mask) < lanes:
        left = right = _fenced_bytes(f, left, right, range(lanes), 16)
    whole = _fenced_bytes(f, left, right, mask, 64)
    return shuffle(f, whole, whole, range(len(mask)))


@translates("vector.shuffle")
def _shuffle_op(f: Function, op: Operation) -> str:
    first, second = (x.type.size for x in op.operands)
    lanes = max(first, second)

    def widened(typed: str, size: int) -> str:
        if size == lanes:
            return typed
        padded = shuffle(f, typed, typed, [min(lane, size - 1) for lane in range(lanes)])
        return f"<{lanes} x {llvm_type(op.result.type.element)}> {padded}"

    mask = [max(lane, 0) if lane < first else lane - first + lanes for lane in op["mask"]]
    left, right = widened(f.typed(op.operands[0]), first), widened(f.typed(op.operands[1]), second)
    spreads_bytes = llvm_type(op.result.type.element) == "i8" and len(mask) > max(32, len(set(mask)))
    if spreads_bytes and "avx512bw" in f.program.target.features:
        return _spread_bytes(f, left, right, lanes, mask)
    shuffled = shuffle(f, left, right, mask)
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
        longer = shuffle(f, typed, typed, range(type_.size))
        inserted = f.emit(f"insertelement {llvm_type(type_)} {longer}, {f.typed(op.operands[1])}, i32 {type_.size - 1}")
        typed = f"{llvm_type(type_)} {inserted}"
    intrinsic = f"llvm.vector.reduce.{'f' * type_.is_float}{name}.{intrinsic_suffix(type_)}"
    if not type_.is_float or name not in ("add", "mul"):
        return f.call(intrinsic, scalar, [typed])
    start = f"{scalar} {literal(-0.0 if name == 'add' else 1.0, type_.element)}"
    return f.call(intrinsic, scalar, [start, typed], flags="reassoc ")
