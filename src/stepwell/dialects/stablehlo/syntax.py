"""The pieces of custom syntax that templates cannot express."""

from __future__ import annotations

import re
from collections.abc import Callable

from stepwell.dialects.stablehlo.attributes import DotDimensions
from stepwell.dialects.stablehlo.constraints import real_part
from stepwell.ir import Dense, Operation, TensorType, Type, kinds
from stepwell.ir.definition import Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import TupleType

_FLOAT_FORMAT = re.compile(r"e([0-9]{1,9})m([0-9]{1,9})")
_WINDOW = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


def _result_type(operand_type: Callable[[Type], Type]) -> Directive:
    """The result's type alone, if each operand has the `operand_type` that follows from it. Else a signature."""

    def parse(p: Parser, state: ParseState) -> None:
        if p.peek("("):
            return p.signature(state)
        start, operands, type_ = p.position, state.all_operands(), p.type()
        p.check_types(operands, [operand_type(type_)] * len(operands), start)
        state.types["results"] = [type_]

    def print_(p: Printer, op: Operation) -> None:
        expected = operand_type(op.result.type)
        p.write(op.result.type.text if all(operand.type is expected for operand in op.operands) else p.signature(op))

    return Directive(parse, print_)


def _parse_select_type(p: Parser, state: ParseState) -> None:
    if p.peek("("):
        return p.signature(state)
    start, predicate = p.position, p.type()
    p.expect(",")
    type_ = p.type()
    p.check_types(state.all_operands(), [predicate, type_, type_], start)
    state.types["results"] = [type_]


def _print_select_type(p: Printer, op: Operation) -> None:
    predicate, on_true, on_false = op.operands
    is_plain = on_true.type is on_false.type is op.result.type
    p.write(p.types([predicate, on_true]) if is_plain else p.signature(op))


def _parse_tuple_type(p: Parser, state: ParseState) -> None:
    start, type_ = p.position, p.type()
    if not isinstance(type_, TupleType):
        raise p.error(f"expected a tuple type, found {type_}", start)
    p.check_types(state.all_operands(), type_.members, start)
    state.types["results"] = [type_]


def _parse_pairwise(p: Parser, state: ParseState) -> None:
    """`%a, %b : t, u` with results of the same types, or `()`."""
    if p.accept("("):
        return p.expect(")")
    state.operands["operands"] = p.typed_operands()
    state.types["results"] = [operand.type for operand in state.operands["operands"]]


def _parse_constant(p: Parser, state: ParseState, name: str) -> None:
    """`dense<...> : type`, or the generic spelling where the result is quantized."""
    if p.accept("("):
        p.expect(")")
        if p.accept("<"):
            p.attribute_dict(state)
            p.expect(">")
        p.attribute_dict(state)
        p.expect(":")
        return p.signature(state)
    p.named_attribute(state, name)
    state.types["results"] = [state.attributes[name].type]


def _print_constant(p: Printer, op: Operation, name: str) -> None:
    value: Dense = op[name]
    text = p.attribute(value)
    p.write(text if value.type is op.result.type else f"() <{{{name} = {text}}}> : {p.signature(op)}")


def _parse_format(p: Parser, state: ParseState, *names: str) -> None:
    state.attributes.update(
        zip(names, map(int, p.require(_FLOAT_FORMAT, "a format such as e8m7").groups()), strict=True)
    )


def _parse_ranges(p: Parser, state: ParseState, *names: str) -> None:
    def item() -> tuple[int, int, int]:
        start = p.integer()
        p.expect(":")
        return start, p.integer(), p.integer() if p.accept(":") else 1

    ranges = p.list_of(item)
    for position, name in enumerate(names):
        state.attributes[name] = tuple(each[position] for each in ranges)


def _print_ranges(p: Printer, op: Operation, *names: str) -> None:
    ranges = zip(*(op[name] for name in names), strict=False)
    p.write(f"[{', '.join(f'{a}:{b}' if step == 1 else f'{a}:{b}:{step}' for a, b, step in ranges)}]")


def _parse_dot_dimensions(p: Parser, state: ParseState, name: str) -> None:
    def pair() -> tuple[tuple[int, ...], tuple[int, ...]]:
        p.expect("=")
        lhs = tuple(p.list_of(p.integer))
        p.expect("x")
        return lhs, tuple(p.list_of(p.integer))

    batching: tuple[tuple[int, ...], tuple[int, ...]] = (), ()
    if p.accept("batching_dims"):
        batching = pair()
        p.expect(",")
    p.expect("contracting_dims")
    state.attributes[name] = DotDimensions(*batching, *pair())


def _print_dot_dimensions(p: Printer, op: Operation, name: str) -> None:
    d: DotDimensions = op[name]
    if d.lhs_batching_dimensions or d.rhs_batching_dimensions:
        p.write(f"batching_dims = {list(d.lhs_batching_dimensions)} x {list(d.rhs_batching_dimensions)}, ")
    p.write(f"contracting_dims = {list(d.lhs_contracting_dimensions)} x {list(d.rhs_contracting_dimensions)}")


def _parse_window(p: Parser, state: ParseState, *_: str) -> None:
    def item() -> None:
        name = _WINDOW[p.one_of(list(_WINDOW))]
        p.expect("=")
        parse = state.definition.attributes[name].parse
        assert parse is not None
        state.attributes[name] = parse(p)

    p.list_of(item, "{}")


def _print_window(p: Printer, op: Operation, *_: str) -> None:
    items = []
    for word, name in _WINDOW.items():
        if op[name] is not None:
            items.append(f"{word} = {(op.definition.attributes[name].show or kinds.show_list)(op[name])}")
    p.write(f"{{{', '.join(items)}}}")


def constant_name(op: Operation) -> str:
    return "c" if isinstance(op.result.type, TensorType) and op.result.type.is_integer else "cst"


DIRECTIVES = {
    "same_type": _result_type(lambda type_: type_),
    "complex_type": _result_type(lambda type_: type_.with_element(real_part(type_.element))),
    "select_type": Directive(_parse_select_type, _print_select_type),
    "tuple_type": Directive(_parse_tuple_type, lambda p, op: p.write(op.result.type.text)),
    "pairwise": Directive(
        _parse_pairwise, lambda p, op: p.write(f" {p.typed_values(op.operands)}" if op.operands else "()")
    ),
    "constant": Directive(_parse_constant, _print_constant),
    "format": Directive(_parse_format, lambda p, op, e, m: p.write(f"e{op[e]}m{op[m]}")),
    "ranges": Directive(_parse_ranges, _print_ranges),
    "dot_dimensions": Directive(_parse_dot_dimensions, _print_dot_dimensions),
    "window": Directive(_parse_window, _print_window),
}

PLAIN = "$operands attr-dict : signature"
SAME_TYPE = "$operands attr-dict : &same_type()"
