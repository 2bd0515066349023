"""If, Loop and Scan, as native control flow. A carried tensor keeps its shape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.builders.arrays import Array, constant, zeros
from stepwell.frontends.onnx.arrays import move_axis
from stepwell.frontends.onnx.rules import Graph, Node, Numbers, Refused, op, require
from stepwell.frontends.onnx.shapes import axis_of, same
from stepwell.frontends.onnx.values import Known, Tensor, evaluate
from stepwell.ir import Builder, Region, TensorType, Type, Value
from stepwell.ir.types import i1, i64
from stepwell.sizes import Undecided, maximum


def _flag(x: Tensor) -> bool | None:
    """The value of a condition, if it is known at import, and is the same for all sizes."""
    try:
        data = evaluate(x)
    except Undecided:
        return None
    return None if data is None else bool(data.item())


def _types(xs: Sequence[Array]) -> list[Type]:
    return [x.value.type for x in xs]


def _region(b: Builder, types: Sequence[Type], fill: Callable[..., Sequence[Array]]) -> Region:
    def traced(inner: Builder, *arguments: Value) -> list[Value]:
        with b.moved_to(inner):
            return [x.value for x in fill(*(Array(b, argument) for argument in arguments))]

    return b.region(types, "stablehlo.return", traced)


@op("If")
def branch(condition: Tensor, *, then_branch: Graph, else_branch: Graph, node: Node) -> Sequence[Tensor]:
    if (flag := _flag(condition)) is not None:
        return then_branch() if flag else else_branch()

    def arm(graph: Graph) -> Region:
        return _region(node.b, (), lambda: [node.array(x) for x in graph()])

    try:
        regions = [arm(then_branch), arm(else_branch)]
    except Exception:
        evaluate(condition)  # If symbolic sizes choose the branch, this asks for sizes that need only one.
        raise
    first, second = ([x.type for x in region.entry.terminator.operands] for region in regions)
    if first != second:
        node.numbers(condition, f"condition, which chooses between {first} and {second},")
    chosen = node.b.op("stablehlo.if", [node.array(condition).reshape().value], first, regions=regions)
    return [Array(node.b, result) for result in chosen.results]


Step = Callable[..., tuple[Sequence[Array], Sequence[Array]]]


def iterate(
    b: Builder, inits: Sequence[Array], goes_on: Callable[..., Array], step: Step, length: Callable[[], int]
) -> tuple[list[Array], list[Array]]:
    """`while goes_on(i, *carried): carried, rows = step(i, *carried)`, with each of the rows stacked over the turns.

    `length` gives the number of turns, and is called only if there are rows.
    """
    starts = [constant(b, 0, i64), *inits]

    def turn(i: Array, *carried: Array) -> list[Array]:
        following, rows = step(i, *carried)
        before, after = _types(carried), _types(following)
        require(before == after, f"what it carries changes from {before} to {after}")
        stacks = []
        for row in rows:
            held = Array(b, b.block.add_argument(TensorType((length(), *row.shape), row.element)))
            stacks.append(held if held.size == 0 else held.put(0, i, row.reshape(1, *row.shape)))
        return [i + 1, *following, *stacks]

    body = _region(b, _types(starts), turn)
    types = [argument.type for argument in body.entry.arguments]
    condition = _region(b, types, lambda *state: [goes_on(*state[: len(starts)])])
    operands = [x.value for x in (*starts, *(zeros(b, each.shape, each.element) for each in types[len(starts) :]))]
    results = [Array(b, x) for x in b.op("stablehlo.while", operands, types, regions=[condition, body]).results]
    return results[1 : len(starts)], results[len(starts) :]


def scan(
    inits: Sequence[Array], xs: Sequence[Array], step: Callable[[Sequence[Array], Sequence[Array]], Any]
) -> tuple[list[Array], list[Array]]:
    """`carried, rows = step(carried, items)` for the items along the first axis of the `xs`."""
    length = xs[0].shape[0]
    require(all(same(x.shape[0], length) for x in xs), "the inputs that it scans differ in length")

    def item(x: Array, i: Array) -> Array:
        return zeros(x.b, x.shape[1:], x.element) if length == 0 else x.take(0, i).reshape(*x.shape[1:])

    return iterate(
        xs[0].b,
        inits,
        lambda i, *_: i < length,
        lambda i, *carried: step(carried, [item(x, i) for x in xs]),
        lambda: length,
    )


@op("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *inits: Array, body: Graph, node: Node
) -> list[Array]:
    require(count is not None or condition is not None, "it never ends")
    always = Known.sizes(True, i1)
    flags: list[Tensor] = []

    def step(i: Array, going: Array, *carried: Array) -> tuple[list[Array], list[Array]]:
        flag, *results = body(i, always, *carried)
        flags.append(flag)
        arrays = [node.array(x) for x in results]
        return [going if condition is None else node.array(flag).reshape(), *arrays[: len(inits)]], arrays[len(inits) :]

    @functools.cache
    def length() -> int:
        if count is None or (condition is not None and not _flag(flags[0])):
            raise Refused("the size of its stacked results depends on values, since its body can end it")
        is_entered = condition is None or node.numbers(condition, "condition")[0]
        return maximum(node.numbers(count, "trip count")[0], 0) if is_entered else 0

    def goes_on(i: Array, going: Array, *_: Array) -> Array:
        return going if count is None else going & (i < node.array(count).reshape())

    going = node.array(always if condition is None else condition).reshape()
    (_, *finals), stacks = iterate(node.b, [going, *inits], goes_on, step, length)
    return [*finals, *stacks]


@op("Scan")
def scan_along(
    *inputs: Array,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Numbers = (),
    scan_input_directions: Numbers = (),
    scan_output_axes: Numbers = (),
    scan_output_directions: Numbers = (),
    node: Node,
) -> list[Array]:
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    count = len(inputs) - num_scan_inputs

    def step(carried: Sequence[Array], items: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        results = [node.array(x) for x in body(*carried, *items)]
        return results[:count], results[count:]

    def settings(xs: Sequence[Array], axes: Numbers, directions: Numbers) -> list[tuple[Array, int, int]]:
        listed = zip(xs, axes or [0] * len(xs), directions or [0] * len(xs), strict=True)
        return [(x, axis_of(axis, x.rank), backward) for x, axis, backward in listed]

    given = settings(inputs[count:], scan_input_axes, scan_input_directions)
    finals, stacks = scan(inputs[:count], [move_axis(x.flip(a) if back else x, a, 0) for x, a, back in given], step)
    made = settings(stacks, scan_output_axes, scan_output_directions)
    return [*finals, *(move_axis(x.flip(0) if back else x, 0, a) for x, a, back in made)]
