"""Writes guards into a program, as the shape assertions that JAX's exports also have. `x.shape[0] <= 16` becomes

%size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
%wide = stablehlo.convert %size : (tensor<i32>) -> tensor<i64>
%holds = stablehlo.compare LE, %wide, %sixteen : (tensor<i64>, tensor<i64>) -> tensor<i1>
stablehlo.custom_call @shape_assertion(%holds, %size) {error_message = "..., but x.shape[0] is {0}"}
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence

from stepwell.dialects.stablehlo import constant
from stepwell.errors import CompileError
from stepwell.frontends.sources import Text
from stepwell.ir import Builder, TensorType, Type, Value, parse, symbols, to_text
from stepwell.ir.types import f64, i1, i32, i64

_COMPARISONS = {ast.Eq: "EQ", ast.NotEq: "NE", ast.Lt: "LT", ast.LtE: "LE", ast.Gt: "GT", ast.GtE: "GE"}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Pow: "power",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: "negate",
}
_ROUNDINGS = {"math.floor": "floor", "math.ceil": "ceil", "round": "round_nearest_even"}


class _Guard:
    """Builds the ops for one guard. Python's ints, floats and bools are scalars of i64, f64 and i1."""

    def __init__(self, b: Builder, arguments: Mapping[str, Value], text: str) -> None:
        self._b, self._arguments, self._text = b, arguments, text
        self._sizes: dict[str, Value] = {}

    def build(self) -> None:
        holds = self._value(ast.parse(self._text, mode="eval").body)
        found = " and ".join(f"{source} is {{{i}}}" for i, source in enumerate(self._sizes))
        self._b.op(
            "stablehlo.custom_call",
            [holds, *self._sizes.values()],
            [],
            call_target_name="shape_assertion",
            has_side_effect=True,
            error_message=f"the program was exported for {self._text}, but {found or 'that does not hold'}",
        )

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(bool(number) | int(number) | float(number)):
                return constant(self._b, number, TensorType((), {bool: i1, int: i64, float: f64}[type(number)]))
            case ast.Name(name) if name in self._arguments:
                integer = self._arguments[name]
                return self._b.value("tensor.from_elements", [integer], TensorType((), integer.type))
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(axis)) if name in self._arguments:
                size = self._b.value(
                    "stablehlo.get_dimension_size", [self._arguments[name]], TensorType((), i32), dimension=axis
                )
                return self._convert(self._sizes.setdefault(ast.unparse(node), size), i64)
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                pair = self._promoted([self._value(left), self._value(right)])
                return self._b.value("stablehlo.compare", pair, comparison_direction=_COMPARISONS[type(op)])
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._op(_OPERATORS[type(op)], self._value(operand))
            case ast.BoolOp(op, operands):
                return self._reduce(_OPERATORS[type(op)], *map(self._value, operands))
            case ast.BinOp(left, op, right) if function := self._operator(op):
                return function(self._value(left), self._value(right))
            case ast.IfExp(test, then, otherwise):
                choices = self._promoted([self._value(then), self._value(otherwise)])
                return self._b.value("stablehlo.select", [self._value(test), *choices])
            case ast.Call(callee, operands, []) if function := self._function(ast.unparse(callee), len(operands)):
                return function(*map(self._value, operands))
        raise CompileError(f"the program was exported for {self._text}, and stepwell cannot check {ast.unparse(node)}")

    def _operator(self, op: ast.operator) -> Callable[..., Value] | None:
        match op:
            case ast.Div():
                return lambda x, y: self._op("divide", self._convert(x, f64), y)
            case ast.FloorDiv():
                return lambda x, y: self._op("divide", self._op("subtract", x, self._modulo(x, y)), y)
            case ast.Mod():
                return self._modulo
        return functools.partial(self._op, _OPERATORS[type(op)]) if type(op) in _OPERATORS else None

    def _function(self, name: str, count: int) -> Callable[..., Value] | None:
        match name, count:
            case "max" | "min", _:
                return functools.partial(self._reduce, f"{name}imum")
            case "abs", 1:
                return functools.partial(self._op, "abs")
            case "float" | "torch.sym_float", 1:
                return lambda x: self._convert(x, f64)
            case "math.sqrt" | "torch._sym_sqrt", 1:
                return lambda x: self._op("sqrt", self._convert(x, f64))
            case "math.trunc", 1:
                return lambda x: self._convert(x, i64)
            case _, 1 if name in _ROUNDINGS:
                return lambda x: self._convert(self._op(_ROUNDINGS[name], self._convert(x, f64)), i64)
        return None

    def _modulo(self, x: Value, y: Value) -> Value:
        """Python's has the sign of the divisor, and StableHLO's remainder that of the dividend."""
        return self._op("remainder", self._op("add", self._op("remainder", x, y), y), y)

    def _reduce(self, name: str, *operands: Value) -> Value:
        return functools.reduce(functools.partial(self._op, name), operands)

    def _op(self, name: str, *operands: Value) -> Value:
        return self._b.value(f"stablehlo.{name}", self._promoted(operands))

    def _promoted(self, operands: Sequence[Value]) -> list[Value]:
        widest = max((x.type.element for x in operands), key=[i1, i64, f64].index)
        return [self._convert(x, widest) for x in operands]

    def _convert(self, x: Value, element: Type) -> Value:
        return x if x.type.element is element else self._b.value("stablehlo.convert", [x], TensorType((), element))


def with_guards(source: Text, names: Sequence[str], guards: Sequence[str]) -> Text:
    """The program, whose `main` first asserts the guards. They know its leading arguments by these names."""
    if not guards:
        return source
    module = parse(source.text, source.name)
    body = symbols(module)["main"].body
    b, arguments = Builder.before(body.ops[0]), dict(zip(names, body.arguments, strict=False))
    for guard in guards:
        _Guard(b, arguments, guard).build()
    return Text(source.name, to_text(module))
