"""Index arithmetic by affine maps."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.constraints import check_indices
from stepwell.ir import Affine, AffineMap, Builder, Operation, Value, kinds
from stepwell.ir import affine as expressions
from stepwell.ir.definition import Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import index
from stepwell.sizes import ceil_div

Range = tuple[int, int]
"""The least and the greatest value."""


def apply(b: Builder, expression: Affine, dims: Sequence[int | Value]) -> int | Value:
    """The expression's value. An op is made only if that is neither a constant nor one of the `dims`."""
    values = list(dict.fromkeys(item for d in sorted(expression.dims()) if isinstance(item := dims[d], Value)))
    is_affine = all(atom.kind != "*" for atom, _ in expression.terms)  # Only symbols may be multiplied together.
    variable = expressions.dim if is_affine else expressions.symbol
    positions = {value: variable(position) for position, value in enumerate(values)}
    folded = expression.substitute(
        [positions.get(item, Affine()) if isinstance(item, Value) else expressions.constant(item) for item in dims]
    )
    if not folded.terms:
        return folded.constant
    if folded.is_simple:
        return values[folded.terms[0][0].position]
    map_ = AffineMap(len(values), (folded,)) if is_affine else AffineMap(0, (folded,), len(values))
    return b.value("affine.apply", values, map=map_)


def range_of(expression: Affine, dims: Sequence[Range], symbols: Sequence[Range] = ()) -> Range | None:
    """Bounds on the expression, from bounds on its variables. They are tight if no variable appears twice."""
    least = greatest = expression.constant
    for atom, coefficient in expression.terms:
        found: Range | None
        if atom.operands:
            left, right = (range_of(operand, dims, symbols) for operand in atom.operands)
            found = left and right and combine_ranges(atom.kind, left, right)
        else:
            found = (dims if atom.kind == "d" else symbols)[atom.position]
        if found is None:
            return None
        ends = found[0] * coefficient, found[1] * coefficient
        least, greatest = least + min(ends), greatest + max(ends)
    return least, greatest


def combine_ranges(kind: str, left: Range, right: Range) -> Range | None:
    """Bounds on `left kind right`, for `*`, `floordiv`, `ceildiv` and `mod`."""
    if kind == "*":
        corners = [x * y for x in left for y in right]
    elif right[0] <= 0:
        return None
    elif kind == "mod":
        is_one_period = right[0] == right[1] and left[0] // right[0] == left[1] // right[0]
        corners = [x % right[0] for x in left] if is_one_period else [0, right[1] - 1]
    else:
        corners = [x // y if kind == "floordiv" else ceil_div(x, y) for x in left for y in right]
    return min(corners), max(corners)


def parse_arguments(p: Parser, map_: AffineMap) -> list[Value]:
    """`(%dimensions)[%symbols]`"""
    start = p.position
    dims = p.list_of(p.operand, "()")
    if len(dims) != map_.dims:
        raise p.error(f"the map has {map_.dims} dimensions, but {len(dims)} are given", start)
    return dims + (p.list_of(p.operand) if p.peek("[") else [])


def arguments_text(p: Printer, map_: AffineMap, values: Sequence[Value]) -> str:
    dims, symbols = values[: map_.dims], values[map_.dims :]
    return f"({p.values(dims)})" + (f"[{p.values(symbols)}]" if symbols else "")


def _parse_operands(p: Parser, state: ParseState) -> None:
    state.operands["operands"] = parse_arguments(p, state.attributes["map"])


def _print_operands(p: Printer, op: Operation) -> None:
    p.write(arguments_text(p, op["map"], op.operands))


def _verify(op: Operation) -> None:
    map_ = op["map"]
    check_indices(op, "its operands", op.operands, map_.dims + map_.symbols)
    check_indices(op, "its result", op.results, 1)
    if not map_.results or (op.name == "affine.apply" and len(map_.results) > 1):
        raise op.error(f"cannot take a map of {len(map_.results)} results")


for _name in ("apply", "min", "max"):
    define(
        f"affine.{_name}",
        "operands*",
        "result",
        traits="pure",
        attributes={"map": kinds.MAP},
        syntax="$map&operands() attr-dict",
        directives={"operands": Directive(_parse_operands, _print_operands)},
        infer=lambda _: [index],
        verify=_verify,
    )
