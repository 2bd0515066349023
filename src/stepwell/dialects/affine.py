"""Index arithmetic by affine maps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stepwell.dialects import views
from stepwell.dialects.constraints import check_indices, check_types
from stepwell.dialects.declarations import verifies, with_attributes, with_syntax
from stepwell.ir import Affine, AffineMap, Builder, Operation, Value, VectorType, kinds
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


def operands_of(attribute: str, map_of: Callable[[Any], AffineMap] = lambda map_: map_) -> Directive:
    """All the op's operands, as the arguments of the map in one of its attributes."""

    def parse(p: Parser, state: ParseState) -> None:
        state.operands["operands"] = parse_arguments(p, map_of(state.attributes[attribute]))

    return Directive(parse, lambda p, op: p.write(arguments_text(p, map_of(op[attribute]), op.operands)))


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
        directives={"operands": operands_of("map")},
        infer=lambda _: [index],
        verify=_verify,
    )


def _digits(op: Operation) -> list[Value]:
    return op.results if op.name == "affine.delinearize_index" else op.group("multi_index")


def _basis(op: Operation) -> list[int | Value]:
    return views.merge_mixed(op["static_basis"], op.group("dynamic_basis"))


def inner_basis(op: Operation) -> list[int | Value]:
    """The sizes by which an index is split or joined. A bound on the outermost digit is a hint, and is left out."""
    return _basis(op)[len(op["static_basis"]) - len(_digits(op)) + 1 :]


_BASIS = {
    "basis": Directive(
        partial(views.parse_mixed, brackets="()"), lambda p, op, *_: p.write(f"({views.mixed_text(p, _basis(op))})")
    )
}


@verifies("affine.delinearize_index", "linear_index dynamic_basis*", "multi_index*", traits="pure", directives=_BASIS)
@with_attributes(static_basis=kinds.MIXED)
@with_syntax("$linear_index into &basis(dynamic_basis, static_basis) attr-dict : type($multi_index)")
@verifies("affine.linearize_index", "multi_index* dynamic_basis*", "linear_index", traits="pure", directives=_BASIS)
@with_attributes(static_basis=kinds.MIXED, disjoint=kinds.FLAG)
@with_syntax(
    "{?disjoint$disjoint?} [$multi_index] by &basis(dynamic_basis, static_basis) attr-dict : type($linear_index)"
)
def _verify_digits(op: Operation) -> None:
    digits, basis = _digits(op), op["static_basis"]
    if not digits or len(digits) - len(basis) not in (0, 1):
        raise op.error(
            f"expects a size for each index, or for each but the first: found {len(basis)} for {len(digits)}"
        )
    views.check_mixed(op, "dynamic_basis", "static_basis", len(basis))
    if op.name == "affine.delinearize_index" and any(size is not None and size <= 0 for size in basis):
        raise op.error("expects positive sizes")
    indices = [op.operands[0], *op.results, *digits]
    type_ = digits[0].type.with_element(index) if isinstance(digits[0].type, VectorType) else index
    check_types(op, "its indices", indices, [type_] * len(indices))
