"""Special functions, bit casts and complex numbers, each as one op of StableHLO or CHLO."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx import Node

from stepwell.builders.arrays import Array, apply, constant, stack, zeros
from stepwell.frontends.torch.natives.table import Call, has_static_sizes, native
from stepwell.frontends.torch.nodes import tensors, value
from stepwell.ir import Type

aten = torch.ops.aten

FUNCTIONS = {
    aten.atan2.default: "stablehlo.atan2",
    aten.digamma.default: "chlo.digamma",
    aten.erfc.default: "chlo.erfc",
    aten.erfinv.default: "chlo.erf_inv",
    aten.lgamma.default: "chlo.lgamma",
    aten.nextafter.default: "chlo.next_after",
    aten.polygamma.default: "chlo.polygamma",
    aten.special_i1e.default: "chlo.bessel_i1e",
    aten.special_zeta.default: "chlo.zeta",
}
_OF_COMPLEX = {
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), "stablehlo.multiply"),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), "stablehlo.divide"),
    aten.cos.default: "stablehlo.cosine",
    aten.exp.default: "stablehlo.exponential",
    aten.log.default: "stablehlo.log",
    aten.neg.default: "stablehlo.negate",
    aten.sin.default: "stablehlo.sine",
    aten.sqrt.default: "stablehlo.sqrt",
}


def _is_complex(node: Node) -> bool:
    return has_static_sizes(node) and any(each.is_complex() for each in tensors(node.all_input_nodes))


def _operand(call: Call, x: Array | complex, element: Type) -> Array:
    return (x.astype(element) if isinstance(x, Array) else constant(call.b, x, element)).broadcast(call.types[0].shape)


def _function(name: str, call: Call, *operands: Array | complex) -> Array:
    values = [_operand(call, x, call.types[0].element).value for x in operands]
    return Array(call.b, call.b.value(name, values, call.types[0]))


for _op, _name in FUNCTIONS.items():
    native(_op)(functools.partial(_function, _name))
for _op, _name in _OF_COMPLEX.items():
    native(_op, when=_is_complex)(functools.partial(_function, _name))


def _is_of_integers(node: Node) -> bool:
    return has_static_sizes(node) and value(node).dtype in (torch.int16, torch.int32, torch.int64)


native(aten.pow.Tensor_Tensor, aten.pow.Scalar, when=_is_of_integers)(functools.partial(_function, "stablehlo.power"))


@native(aten.add.Tensor, aten.add.Scalar, aten.sub.Tensor, aten.sub.Scalar, when=_is_complex)
def _sum(call: Call, x: Array | complex, y: Array | complex, alpha: complex) -> Array:
    left, right = (_operand(call, each, call.types[0].element) for each in (x, y))
    right = right if alpha == 1 else right * alpha
    return left + right if call.node.target.overloadpacket is aten.add else left - right


@native(aten.abs.default, when=_is_complex)
def _magnitude(call: Call, x: Array) -> Array:
    return apply("abs", x)


def _makes_complex(node: Node) -> bool:
    return has_static_sizes(node) and value(node).is_complex()


@native(torch.ops.prims.convert_element_type.default, when=_makes_complex)
def _to_complex(call: Call, x: Array, dtype: Any) -> Array:
    return x.astype(call.types[0].element)


@native(aten.empty.memory_format, when=_makes_complex)
@native(aten.empty_strided.default, aten.new_empty_strided.default)
def _uninitialized(call: Call, *_: Any) -> Array:
    return zeros(call.b, call.types[0].shape, call.types[0].element)


@native(aten.view_as_real.default)
def _parts(call: Call, x: Array) -> Array:
    return stack([x.real, x.imag], -1)


@native(aten.view_as_complex.default)
def _from_pairs(call: Call, x: Array) -> Array:
    return apply("complex", x.along(-1, 0), x.along(-1, 1))


@native(aten.complex.default)
def _from_parts(call: Call, real: Array, imaginary: Array) -> Array:
    return apply("complex", *(x.broadcast(call.types[0].shape) for x in (real, imaginary)))


@native(aten._conj.default, aten._conj_physical.default, aten.conj_physical.default)
def _conjugate(call: Call, x: Array) -> Array:
    return x.conjugate()


@native(aten._neg_view.default)
def _negated(call: Call, x: Array) -> Array:
    return -x


def _keeps_width(node: Node) -> bool:
    old, new = value(node.args[0]), value(node)
    is_real = not old.is_complex() and not new.is_complex()
    return is_real and old.itemsize == new.itemsize and torch.bool not in (old.dtype, new.dtype)


@native(aten.view.dtype, when=_keeps_width)
def _bitcast(call: Call, x: Array, dtype: Any) -> Array:
    return x.bitcast(call.types[0].element)
