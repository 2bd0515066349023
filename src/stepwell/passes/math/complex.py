"""The pass `expand-complex`: arithmetic on complex numbers becomes arithmetic on their parts."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.builders.complex_numbers import Complex, apply_complex, choose
from stepwell.builders.formulas import Emitter, Scalar, with_emitters
from stepwell.ir.core import Operation, Value
from stepwell.ir.passes import Context, register_pass
from stepwell.ir.types import ComplexType
from stepwell.passes.math import complex_functions as functions

_FORMULAS: dict[str, Callable[..., Complex | Scalar]] = {
    "complex.add": Complex.__add__,
    "complex.sub": Complex.__sub__,
    "complex.mul": Complex.__mul__,
    "complex.neg": Complex.__neg__,
    "complex.conj": Complex.conjugate,
    "complex.eq": Complex.equals,
    "complex.neq": lambda z, w: ~z.equals(w),
    "complex.div": functions.divide,
    "complex.abs": functions.absolute,
    "complex.angle": functions.angle,
    "complex.sign": functions.sign,
    "complex.sqrt": functions.sqrt,
    "complex.rsqrt": functions.rsqrt,
    "complex.exp": functions.exp,
    "complex.expm1": functions.expm1,
    "complex.log": functions.log,
    "complex.log1p": functions.log1p,
    "complex.pow": functions.power,
    "complex.sin": functions.sin,
    "complex.cos": functions.cos,
    "complex.tan": functions.tan,
    "complex.tanh": functions.tanh,
    "complex.atan2": functions.atan2,
    "arith.select": choose,
}
_NAMES = {*_FORMULAS, "complex.re", "complex.im", "complex.constant"}


def _expand(op: Operation, emitter: Emitter) -> Value | None:
    if op.name in ("complex.re", "complex.im"):
        create = op.operands[0].made_by("complex.create")
        return None if create is None else create.operands[op.name == "complex.im"]
    if op.name == "complex.constant":
        return apply_complex(emitter, lambda z: z, op.results)
    if op.name == "arith.select" and not isinstance(op.result.type, ComplexType):
        return None
    return apply_complex(emitter, _FORMULAS[op.name], op.operands)


@register_pass("expand-complex")
def expand_complex(module: Operation, context: Context) -> None:
    """Turn ops on complex numbers into ops on their parts, leaving only `complex.re`, `im` and `create`.

    %c = complex.conj %z : complex<f32>         %x = complex.re %z : complex<f32>
    %n = complex.neg %c : complex<f32>    =>    %y = complex.im %z : complex<f32>
                                                %a = arith.negf %y : f32
                                                %b = arith.negf %x : f32
                                                %d = arith.negf %a : f32
                                                %n = complex.create %b, %d : complex<f32>
    """
    ops = [op for op in module.walk() if op.name in _NAMES]
    for op, emitter in with_emitters(ops):
        if (result := _expand(op, emitter)) is not None:
            op.replace([result])
    for op in module.walk("complex.create") if ops else ():
        if op.is_dead:
            op.erase()
