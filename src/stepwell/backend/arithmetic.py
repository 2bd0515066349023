"""The arith, math, complex and affine ops, on scalars and vectors. None of them can trap or yield poison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.backend.function import (
    Function,
    intrinsic_suffix,
    literal,
    llvm_type,
    part_types,
    translates,
    vector_like,
)
from stepwell.dialects.vector import is_scalable
from stepwell.errors import CompileError
from stepwell.ir import Dense, Operation, Type, Value, VectorType, splat_of
from stepwell.ir.operators import Operators
from stepwell.ir.types import IntegerType, bf16, f16, f32, f64, i1, i32, i64, index, tf32
from stepwell.target import MAX_VSCALE

_INSTRUCTIONS = {
    "arith.subi": "sub",
    "arith.muli": "mul",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    "arith.subf": "fsub",
    "arith.mulf": "fmul",
    "arith.divf": "fdiv",
}
_SHIFTS = {"arith.shli": "shl", "arith.shrsi": "ashr", "arith.shrui": "lshr"}
_DIVISIONS = {"arith.divsi": "sdiv", "arith.divui": "udiv", "arith.remsi": "srem", "arith.remui": "urem"}
_INTRINSICS = {
    "arith.maxsi": "smax",
    "arith.minsi": "smin",
    "arith.maxui": "umax",
    "arith.minui": "umin",
    "arith.maximumf": "maximum",
    "arith.minimumf": "minimum",
    "arith.maxnumf": "maxnum",
    "arith.minnumf": "minnum",
    "math.absf": "fabs",
    "math.absi": "abs",
    "vector.fma": "fmuladd",
    **{f"math.{name}": name for name in ("fma", "sqrt", "copysign", "floor", "ceil", "trunc", "round", "roundeven")},
    **{f"math.{name}": name for name in ("ctlz", "cttz", "ctpop")},
}
_LIBM = {
    "math.powf": "pow",
    **{f"math.{name}": name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc")},
    **{f"math.{name}": name for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "cbrt")},
    **{f"math.{name}": name for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
}


_EXPANDED_WIDTH = 129
"""LLVM divides an integer of 65 to 128 bits, or makes a float of it, by a call that a JIT cannot resolve. A wider one
it expands in place."""


def _without_helpers(type_: Type) -> Type:
    return type_.with_element(IntegerType(_EXPANDED_WIDTH)) if 64 < type_.element.width < _EXPANDED_WIDTH else type_


def native(op: Operation, type_: Type) -> str:
    if type_.is_float and type_.element not in (f32, f64):
        raise op.error(f"cannot be compiled for {type_}", CompileError)
    return llvm_type(type_)


def _select(f: Function, condition: str, type_: Type, chosen: str, otherwise: str) -> str:
    held = llvm_type(type_)
    return f.emit(f"select {llvm_type(type_.with_element(i1))} {condition}, {held} {chosen}, {held} {otherwise}")


def splat(f: Function, scalar: str, type_: Type) -> str:
    """A scalar, written with its type, in every lane."""
    held = llvm_type(type_) if is_scalable(type_) else f"<1 x {llvm_type(type_.element)}>"
    single = f"{held} {f.emit(f'insertelement {held} poison, {scalar}, i32 0')}"
    return f.emit(f"shufflevector {single}, {single}, {vector_like(type_, 'i32')} zeroinitializer")


@translates("arith.constant")
def _constant(f: Function, op: Operation) -> str | Sequence[str]:
    value, type_ = op["value"], op.result.type
    if not isinstance(value, Dense):
        return literal(value, type_)
    if value.is_splat:
        return [literal(value.data[()], type_)] * len(part_types(type_))
    element = llvm_type(type_.element)
    return f"<{', '.join(f'{element} {literal(item, type_.element)}' for item in value.data.reshape(-1))}>"


@translates("ub.poison")
def _poison(f: Function, op: Operation) -> Sequence[str]:
    return ["zeroinitializer"] * len(part_types(op.result.type))


@translates(*_INSTRUCTIONS)
def _binary(f: Function, op: Operation) -> str:
    left, right = op.operands
    if left.type is index and op.name == "arith.addi":  # Most go into an address, which adds the terms by itself.
        return f.if_used(f"add i64 {f[left]}, {f[right]}")
    return f.emit(f"{_INSTRUCTIONS[op.name]} {native(op, left.type)} {f[left]}, {f[right]}")


@translates("arith.negf")
def _negate(f: Function, op: Operation) -> str:
    return f.emit(f"fneg {native(op, op.result.type)} {f[op.operands[0]]}")


def _opaque(f: Function, value: Value) -> str:
    """A scalable vector plus a zero that LLVM cannot see.

    LLVM 22 aborts if it finds that a shift left and back, of lanes that SVE has just widened, extends the sign of
    anything but 8, 16 or 32 bits.
    """
    vscale, element = f.call("llvm.vscale.i64", "i64", []), value.type.element
    zero = _resize(f, f.emit(f"lshr i64 {vscale}, {MAX_VSCALE.bit_length()}"), i64, element, signed=False)
    return f.emit(f"add {f.typed(value)}, {splat(f, f'{llvm_type(element)} {zero}', value.type)}")


@translates(*_SHIFTS)
def _shift(f: Function, op: Operation) -> str:
    value, amount = op.operands
    distance = _opaque(f, amount) if op.name == "arith.shrsi" and is_scalable(value.type) else f[amount]
    shifted = f.emit(f"{_SHIFTS[op.name]} {f.typed(value)}, {distance}")
    known = splat_of(amount)
    if known is not None and 0 <= known < value.type.element.width:
        return shifted
    return f.emit(f"freeze {llvm_type(value.type)} {shifted}")


def _safe_divisor(f: Function, dividend: Value, divisor: Value, signed: bool) -> str:
    """The divisor, or 1 where the division would trap."""
    known, type_ = splat_of(divisor), divisor.type
    if known is not None and known not in (0, -1) and type_.element is not i1:
        return f[divisor]
    traps = f.emit(f"icmp eq {f.typed(divisor)}, {literal(0, type_)}")
    if signed:
        mask = llvm_type(type_.with_element(i1))
        least = f.emit(f"icmp eq {f.typed(dividend)}, {literal(1 << (type_.element.width - 1), type_)}")
        minus_one = f.emit(f"icmp eq {f.typed(divisor)}, {literal(-1, type_)}")
        traps = f.emit(f"or {mask} {traps}, {f.emit(f'and {mask} {least}, {minus_one}')}")
    return _select(f, traps, type_, literal(1, type_), f[divisor])


def _division(f: Function, instruction: str, type_: Type, dividend: str, divisor: str) -> str:
    wide = _without_helpers(type_)
    left, right = (_resize(f, x, type_, wide, instruction[0] == "s") for x in (dividend, divisor))
    return _resize(f, f.emit(f"{instruction} {llvm_type(wide)} {left}, {right}"), wide, type_, False)


@translates(*_DIVISIONS)
def _divide(f: Function, op: Operation) -> str:
    instruction = _DIVISIONS[op.name]
    divisor = _safe_divisor(f, op.operands[0], op.operands[1], instruction[0] == "s")
    return _division(f, instruction, op.result.type, f[op.operands[0]], divisor)


def _rounded_quotient(f: Function, type_: Type, dividend: str, divisor: str, up: bool, sign: str = "s") -> str:
    held, zero = llvm_type(type_), literal(0, type_)
    quotient, remainder = (_division(f, sign + name, type_, dividend, divisor) for name in ("div", "rem"))
    adjust = f.emit(f"icmp ne {held} {remainder}, {zero}")
    if sign == "s":
        signs = f.emit(f"xor {held} {dividend}, {divisor}")
        toward_zero = f.emit(f"icmp {'sge' if up else 'slt'} {held} {signs}, {zero}")
        adjust = f.emit(f"and {llvm_type(type_.with_element(i1))} {adjust}, {toward_zero}")
    adjusted = f.emit(f"add {held} {quotient}, {literal(1 if up else -1, type_)}")
    return _select(f, adjust, type_, adjusted, quotient)


@translates("arith.ceildivsi", "arith.ceildivui", "arith.floordivsi")
def _divide_and_round(f: Function, op: Operation) -> str:
    dividend, sign = op.operands[0], op.name[-2]
    divisor = _safe_divisor(f, dividend, op.operands[1], sign == "s")
    return _rounded_quotient(f, dividend.type, f[dividend], divisor, "ceil" in op.name, sign)


@translates("arith.mulsi_extended", "arith.mului_extended")
def _multiply_extended(f: Function, op: Operation) -> Sequence[str]:
    type_ = op.operands[0].type
    wide = type_.with_element(IntegerType(2 * type_.element.width))
    left, right = (_resize(f, f[x], type_, wide, "mulsi" in op.name) for x in op.operands)
    product = f.emit(f"mul {llvm_type(wide)} {left}, {right}")
    high = f.emit(f"lshr {llvm_type(wide)} {product}, {literal(type_.element.width, wide)}")
    return [_resize(f, part, wide, type_, False) for part in (product, high)]


@translates("arith.addui_extended")
def _add_extended(f: Function, op: Operation) -> Sequence[str]:
    total = f.emit(f"add {f.typed(op.operands[0])}, {f[op.operands[1]]}")
    return [total, f.emit(f"icmp ugt {f.typed(op.operands[0])}, {total}")]


@translates(*_INTRINSICS)
def _intrinsic(f: Function, op: Operation) -> str:
    name, type_ = _INTRINSICS[op.name], op.result.type
    arguments = [f.typed(x) for x in op.operands] + (["i1 false"] if name in ("abs", "ctlz", "cttz") else [])
    return f.call(f"llvm.{name}.{intrinsic_suffix(type_)}", native(op, type_), arguments)


@translates(*_LIBM)
def _libm(f: Function, op: Operation) -> str:
    type_ = op.result.type
    scalar, name = native(op, type_.element), _LIBM.get(op.name, "fmod") + ("f" if type_.element is f32 else "")
    if not isinstance(type_, VectorType):
        return f.call(name, scalar, [f.typed(x) for x in op.operands])

    def one_lane(lane: str, result: str) -> str:
        arguments = [f"{scalar} {f.emit(f'extractelement {f.typed(x)}, i64 {lane}')}" for x in op.operands]
        value = f.call(name, scalar, arguments)
        return f.emit(f"insertelement {llvm_type(type_)} {result}, {scalar} {value}, i64 {lane}")

    if is_scalable(type_):
        return f.over_lanes(type_, llvm_type(type_), "poison", one_lane)
    result = "poison"
    for lane in range(type_.size):
        result = one_lane(str(lane), result)
    return result


@translates("arith.remf")
def _remainder(f: Function, op: Operation) -> str | Sequence[str] | None:
    """LLVM makes the calls of `fmod` itself, if it knows how many lanes there are."""
    left, right = op.operands
    return _libm(f, op) if is_scalable(left.type) else f.emit(f"frem {native(op, left.type)} {f[left]}, {f[right]}")


@translates("arith.cmpi", "arith.cmpf")
def _compare(f: Function, op: Operation) -> str:
    left, right = op.operands
    return f.emit(f"{op.name[-1]}cmp {op['predicate']} {native(op, left.type)} {f[left]}, {f[right]}")


@translates("arith.select")
def _choose(f: Function, op: Operation) -> Sequence[str]:
    condition, chosen, otherwise = op.operands
    pairs = zip(f.typed_parts([chosen]), f.typed_parts([otherwise]), strict=True)
    return [f.emit(f"select {f.typed(condition)}, {left}, {right}") for left, right in pairs]


def _resize(f: Function, value: str, source: Type, result: Type, signed: bool) -> str:
    change = result.element.width - source.element.width
    if change == 0:
        return value
    if is_scalable(result) and result.element is i1:  # See `_opaque`: a trunc and a sext would make such a pair.
        low = f.emit(f"and {llvm_type(source)} {value}, {literal(1, source)}")
        return f.emit(f"icmp ne {llvm_type(source)} {low}, zeroinitializer")
    instruction = "trunc" if change < 0 else "sext" if signed else "zext"
    return f.emit(f"{instruction} {llvm_type(source)} {value} to {llvm_type(result)}")


@translates("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast", "arith.index_castui")
def _cast_integer(f: Function, op: Operation) -> str:
    (value,) = op.operands
    return _resize(f, f[value], value.type, op.result.type, not op.name.endswith("ui"))


@translates("arith.bitcast", "vector.bitcast", "vector.shape_cast")
def _bitcast(f: Function, op: Operation) -> str:
    return f.emit(f"bitcast {f.typed(op.operands[0])} to {llvm_type(op.result.type)}")


def _with_constant(value: Value, name: str) -> tuple[Value, int | None]:
    """The operands of the op that made a value, if it has this name and its second is a constant."""
    op = value.made_by(name)
    known = splat_of(op.operands[1]) if op else None
    return (op.operands[0], known) if op and known is not None else (value, None)


def _nibble_to_float(f: Function, value: Value) -> str | None:
    """AVX-512 looks up 16 floats by the low four bits of each lane, which masks and converts in one step."""
    shifted, right = _with_constant(value, "arith.shrsi")
    if right == 28:
        word, left = _with_constant(shifted, "arith.shli")
        shift, table = 28 - (left or 0), [*range(8), *range(-8, 0)]
    else:
        masked, bias = _with_constant(value, "arith.addi")
        word, mask = _with_constant(masked, "arith.andi")
        shift, table = 0, [nibble + (bias or 0) for nibble in range(16)] if mask == 15 else []
    if not table or not 0 <= shift <= 28 or abs(table[0]) > 1 << 16:
        return None
    places = f.emit(f"lshr {f.typed(word)}, {literal(shift, word.type)}")
    floats = ", ".join(f"float {literal(number, f32)}" for number in table)
    return f.call(
        "llvm.x86.avx512.permvar.sf.512", "<16 x float>", [f"<16 x float> <{floats}>", f"<16 x i32> {places}"]
    )


@translates("arith.sitofp", "arith.uitofp")
def _integer_to_float(f: Function, op: Operation) -> str:
    (value,), wide = op.operands, _without_helpers(op.operands[0].type)
    types = op.name, llvm_type(value.type), llvm_type(op.result.type)
    may_look_up = types == ("arith.sitofp", "<16 x i32>", "<16 x float>") and "avx512f" in f.program.target.features
    if may_look_up and (found := _nibble_to_float(f, value)):
        return found
    held = _resize(f, f[value], value.type, wide, op.name == "arith.sitofp")
    return f.emit(f"{op.name[6:]} {llvm_type(wide)} {held} to {native(op, op.result.type)}")


@translates("arith.fptosi", "arith.fptoui")
def _float_to_integer(f: Function, op: Operation) -> str:
    """Saturates, and NaN gives 0. LLVM's own intrinsic for this is not vectorised on x86."""
    (value,), type_ = op.operands, op.result.type
    source, width, signed = native(op, value.type), type_.element.width, op.name == "arith.fptosi"
    if width > 64:
        raise op.error("cannot be compiled for integers wider than 64 bits", CompileError)
    least, limit = (-(1 << (width - 1)), 1 << (width - 1)) if signed else (0, 1 << width)
    wide = type_.with_element(i32) if width < 32 else type_
    result = f.emit(f"{'fptosi' if width < 32 else op.name[6:]} {source} {f[value]} to {llvm_type(wide)}")
    for predicate, bound, replacement in (("oge", limit, limit - 1), ("ole", least, least), ("uno", 0, 0)):
        outside = f.emit(f"fcmp {predicate} {source} {f[value]}, {literal(bound, value.type)}")
        result = _select(f, outside, wide, literal(replacement, wide), result)
    return _resize(f, result, wide, type_, signed)


@translates("arith.extf", "arith.truncf")
def _cast_float(f: Function, op: Operation) -> str:
    source, result = op.operands[0].type, op.result.type
    value, pair = f[op.operands[0]], (source.element, result.element)
    features, is_f16 = f.program.target.features, set(pair) == {f16, f32}
    if (is_f16 and features & {"f16c", "neon"}) or (pair == (f32, bf16) and "avx512bf16" in features):
        half = "half" if is_f16 else "bfloat"
        half = vector_like(source, half) if isinstance(source, VectorType) else half
        if source.element is f16:
            return f.emit(
                f"fpext {half} {f.emit(f'bitcast {llvm_type(source)} {value} to {half}')} to {llvm_type(result)}"
            )
        return f.emit(
            f"bitcast {half} {f.emit(f'fptrunc {llvm_type(source)} {value} to {half}')} to {llvm_type(result)}"
        )
    instruction = "fpext" if op.name == "arith.extf" else "fptrunc"
    return f.emit(f"{instruction} {native(op, source)} {value} to {native(op, result)}")


@translates("complex.constant")
def _complex_constant(f: Function, op: Operation) -> Sequence[str]:
    return [literal(part, f64 if op.result.type.width == 128 else f32) for part in op["value"]]


@translates("complex.create")
def _complex_create(f: Function, op: Operation) -> Sequence[str]:
    return f.flatten(op.operands)


@translates("complex.re", "complex.im")
def _complex_part(f: Function, op: Operation) -> str:
    return f.parts[op.operands[0]][op.name == "complex.im"]


@dataclass
class Index(Operators):
    """An i64 in LLVM's text, with `+`, `*`, `//` and `%`. Adding 0, and multiplying by 0 or 1, make no instruction."""

    f: Function
    text: str

    def like(self, other: Index | int) -> Index:
        return other if isinstance(other, Index) else Index(self.f, self.f.size(other))

    def operate(self, symbol: str, other: Index) -> Index:
        if symbol == "%":
            return self + -(self // other * other)
        if symbol == "//":
            is_positive = other.text.isdigit() and other.text != "0"
            divisor = other.text if is_positive else self.f.call("llvm.smax.i64", "i64", [f"i64 {other.text}", "i64 1"])
            return Index(self.f, _rounded_quotient(self.f, i64, self.text, divisor, up=False))
        instruction, neutral = {"+": ("add", "0"), "*": ("mul", "1")}[symbol]
        if neutral in (self.text, other.text):
            return other if self.text == neutral else self
        if "0" in (self.text, other.text):
            return Index(self.f, "0")
        return Index(self.f, self.f.emit(f"{instruction} i64 {self.text}, {other.text}"))

    def __neg__(self) -> Index:
        return self * -1


@translates("affine.apply", "affine.min", "affine.max")
def _affine(f: Function, op: Operation) -> str:
    map_, operands = op["map"], [Index(f, f[x]) for x in op.operands]
    values = map_.evaluate(operands[: map_.dims], operands[map_.dims :])
    result, *others = (value.text if isinstance(value, Index) else f.size(value) for value in values)
    for other in others:
        result = f.call(f"llvm.s{op.name[-3:]}.i64", "i64", [f"i64 {result}", f"i64 {other}"])
    return result


def to_stored(f: Function, value: str, type_: Type) -> str:
    """A value as memory holds it: in whole bytes, and a tf32 as the f32 of the same value."""
    stored = stored_type(type_)
    value = _resize(f, value, type_, stored, signed=False)
    if type_.element is tf32:
        return f.emit(f"shl {llvm_type(stored)} {value}, {literal(32 - tf32.width, stored)}")
    return value


def from_stored(f: Function, value: str, type_: Type) -> str:
    stored = stored_type(type_)
    if type_.element is i1:  # As in NumPy and XLA, any byte but 0 is true.
        return f.emit(f"icmp ne {llvm_type(stored)} {value}, zeroinitializer")
    if type_.element is tf32:
        value = f.emit(f"lshr {llvm_type(stored)} {value}, {literal(32 - tf32.width, stored)}")
    return _resize(f, value, stored, type_, signed=False)


def stored_type(type_: Type) -> Type:
    bits = 8 * type_.item_bytes
    return type_ if bits == type_.element.width else type_.with_element(IntegerType(bits))
