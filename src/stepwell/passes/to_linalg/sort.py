"""sort and top_k, both stable.

Any comparator gets a merge sort. One that compares a key of each side gets a radix sort, if the rows are long. Both
go back and forth between the two halves of a working tensor of shape (2, rows, length).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from stepwell.builders.formulas import Scalar, select
from stepwell.builders.scalar_loops import independent, labelled, load, loop, offsets, store, values, when
from stepwell.dialects import tensor
from stepwell.ir import Builder, Operation, Region, Type, Value
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import IntegerType, i1, i32, i64, index
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.scope import Rule, Scope
from stepwell.passes.to_linalg.tensors import filled, generate, identity, pointwise, transposed, untransposed
from stepwell.sizes import ceil_div, greatest, is_symbolic, likely

_CYCLES_PER_MOVE = 10
_RADIX_LENGTH = 96
_WIDE_DIGIT_LENGTH = 1 << 13
_INSERTION_COUNT = 64
"""top_k keeps up to this many elements by insertion, and sorts for more."""


class Key(NamedTuple):
    """A comparator that is `key(left) < key(right)`, or `>`. `value` is its left operand."""

    value: Value
    descending: bool


def _key_of(comparator: Region) -> Key | None:
    block = comparator.entry
    test = block.terminator.operands[0].made_by("stablehlo.compare")
    if test is None or test["comparison_direction"] not in ("LT", "GT"):
        return None
    if not test.operands[0].type.is_integer and not (
        test.operands[0].type.is_float and test["compare_type"] == "TOTALORDER"
    ):
        return None
    # Values get equal numbers if they are the same function of their side. Bit s of `sides` marks a use of side s.
    table: dict[Hashable, int] = {}
    numbers: dict[Value, Hashable] = {x: ("argument", i // 2) for i, x in enumerate(block.arguments)}
    sides = {x: 1 << (i % 2) for i, x in enumerate(block.arguments)}
    for op in block.ops[:-1]:
        if op.regions or len(op.results) != 1 or not op.is_pure:
            return None
        form = op.name, op.result.type, attribute_key(op.attributes), *(numbers.get(x, x) for x in op.operands)
        numbers[op.result] = table.setdefault(form, len(table))
        sides[op.result] = sum({1, 2} & {sides.get(x, 0) & bit for x in op.operands for bit in (1, 2)})
    x, y = test.operands
    if numbers.get(x, x) != numbers.get(y, y) or {sides.get(x), sides.get(y)} != {1, 2}:
        return None
    return Key(x, (test["comparison_direction"] == "GT") == (sides[x] == 1))


def _key_type(element: Type) -> Type:
    if element.is_float:
        return IntegerType(element.width if element.width in (16, 64) else 32)
    return IntegerType(max(element.width, 8))


def _rank(b: Builder, x: Value, element: Type, descending: bool) -> Value:
    """An integer whose unsigned order is the wanted order."""
    type_ = _key_type(element)
    x = scalars.order_key(b, x) if element.is_float else scalars.convert(b, x, element, type_)
    flip = (1 << type_.width - 1) * (scalars.kind_of(element) in ("signed", "float"))
    return (Scalar.of(b, x) ^ (~flip if descending else flip)).value


def _in_halves(
    b: Builder, arrays: Sequence[Value], passes: int | Scalar, run: Callable[..., Sequence[Value]]
) -> list[Value]:
    """The arrays start in half 0, and `run(*working tensors)` moves them to the other half `passes` times."""
    shape = (1, *arrays[0].shape)
    work = [tensor.insert_slice(b, x, tensor.empty(b, (2, *x.shape), x.type.element), [0, 0, 0], shape) for x in arrays]
    with labelled(b, "sort"):
        moved = run(*work)
    return [tensor.extract_slice(b, x, offsets(passes & 1, 0, 0), shape, shape=shape[1:]) for x in moved]


def _merge_sort(b: Builder, arrays: Sequence[Value], less: Callable[[list[Value], list[Value]], Value]) -> list[Value]:
    """Runs of 1, 2, 4... elements are merged in pairs. No branch and no bound depends on what `less` says."""
    rows, length = arrays[0].shape
    passes: int | Scalar = greatest(length - 1).bit_length()
    if is_symbolic(length):
        zeros = b.value("math.ctlz", [b.constant(length - 1, i64)])
        passes = 64 - Scalar.of(b, zeros).cast("arith.index_cast", index)

    def merge(row: Scalar, half: Scalar, start: Scalar, width: Scalar, work: Sequence[Value]) -> list[Value]:
        middle, end = (start + width).at_most(length), (start + width * 2).at_most(length)

        def move(k: Scalar, left_at: Value, right_at: Value, *work: Value) -> list[Value]:
            i, j = Scalar.of(b, left_at), Scalar.of(b, right_at)
            left, right = ([load(b, x, half, row, at.at_most(length - 1)) for x in work] for at in (i, j))
            take_right = (j < end) & ((i >= middle) | less(right, left))
            moved = [
                store(b, select(take_right, y, x), destination, half ^ 1, row, k)
                for x, y, destination in zip(left, right, work, strict=True)
            ]
            step = take_right.cast("arith.index_castui", index)
            return [(i + (step ^ 1)).value, (j + step).value, *moved]

        return loop(b, start, end, [start, middle, *work], move)[2:]

    def sort_row(place: list[Scalar], *work: Value) -> list[Value]:
        (row,) = place

        def one_pass(level: Scalar, *work: Value) -> list[Value]:
            width = Scalar.of(b, b.constant(1)) << level
            pairs = (width * 2 + (length - 1)) >> (level + 1)
            return loop(b, 0, pairs, work, lambda pair, *work: merge(row, level & 1, pair * width * 2, width, work))

        return loop(b, 0, passes, work, one_pass)

    cycles = length * int(likely(length)).bit_length() * _CYCLES_PER_MOVE
    return _in_halves(b, arrays, passes, lambda *work: independent(b, [rows], cycles, work, sort_row))


def _radix_sort(b: Builder, keys: Value, arrays: Sequence[Value]) -> list[Value]:
    """A counting sort for each digit of the unsigned keys, the lowest first."""
    (rows, length), width = keys.shape, keys.type.element.width
    bits = 11 if likely(length) >= _WIDE_DIGIT_LENGTH and width > 16 else 8
    passes = ceil_div(width, bits)

    def sort_row(place: list[Scalar], *arrays: Value) -> list[Value]:
        (row,) = place

        def one_pass(level: Scalar, counts: Value, *work: Value) -> list[Value]:
            half = level & 1

            def digit(key: Value) -> Scalar:
                return Scalar.of(b, key).cast("arith.index_castui", index) >> (level * bits) & ((1 << bits) - 1)

            def count(i: Scalar, counts: Value) -> list[Value]:
                bucket = digit(load(b, work[0], half, row, i))
                return [store(b, Scalar.of(b, load(b, counts, bucket)) + 1, counts, bucket)]

            def accumulate(bucket: Scalar, total: Value, counts: Value) -> list[Value]:
                return [(Scalar.of(b, load(b, counts, bucket)) + total).value, store(b, total, counts, bucket)]

            def move(i: Scalar, counts: Value, *work: Value) -> list[Value]:
                elements = [load(b, x, half, row, i) for x in work]
                bucket = digit(elements[0])
                place = Scalar.of(b, load(b, counts, bucket))
                moved = [store(b, x, y, half ^ 1, row, place) for x, y in zip(elements, work, strict=True)]
                return [store(b, place + 1, counts, bucket), *moved]

            (counts,) = loop(b, 0, 1 << bits, [counts], lambda bucket, counts: [store(b, 0, counts, bucket)])
            (counts,) = loop(b, 0, length, [counts], count)
            _, counts = loop(b, 0, 1 << bits, [0, counts], accumulate)
            return loop(b, 0, length, [counts, *work], move)

        return loop(b, 0, passes, [tensor.empty(b, [1 << bits], index), *arrays], one_pass)[1:]

    def run(*work: Value) -> list[Value]:
        return independent(b, [rows], passes * (length * _CYCLES_PER_MOVE + (2 << bits)), work, sort_row)[1:]

    return _in_halves(b, [keys, *arrays], passes, run)


def sort(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    comparator, shape = op.regions[0], op.result.shape
    axis = op["dimension"] % len(shape)
    if shape[axis] == 1:
        return scope.all(op.operands)
    order = [*(other for other in range(len(shape)) if other != axis), axis]
    flat = (op.result.type.size // shape[axis], shape[axis])
    arrays = [tensor.reshape(b, transposed(b, x, order), flat) for x in scope.all(op.operands)]

    def less(left: list[Value], right: list[Value]) -> Value:
        return scope.call(b, comparator, [x for pair in zip(left, right, strict=True) for x in pair])[0]

    key = _key_of(comparator) if likely(shape[axis]) >= _RADIX_LENGTH else None
    if key is None:
        arrays = _merge_sort(b, arrays, less)
    else:
        element = key.value.type.element

        def rank(inner: Builder, *elements: Value) -> Value:
            (found,) = scope.call(inner, comparator, [x for x in elements for _ in range(2)], [key.value])
            return _rank(inner, found, element, key.descending)

        arrays = _radix_sort(b, pointwise(b, flat, _key_type(element), arrays, rank), arrays)
    return [untransposed(b, tensor.reshape(b, x, [shape[a] for a in order]), order) for x in arrays]


def _least_by_insertion(b: Builder, keys: Value, count: int) -> Value:
    """The indices of each row's `count` least keys, in order, by insertion. Most keys need just one comparison."""
    (rows, length), type_ = keys.shape, keys.type.element

    def below(x: Value, y: Value) -> Scalar:
        return Scalar.of(b, x).compare("ult", y)

    def one_row(at: list[Scalar], places: Value) -> list[Value]:
        (row,) = at

        def offer(i: Scalar, best: Value, places: Value) -> list[Value]:
            def displace(j: Scalar, found: Value, key: Value, place: Value, best: Value, places: Value) -> list[Value]:
                old_key, old_place = load(b, best, j), load(b, places, row, j)
                swap = below(key, old_key) | found | (j >= i)
                best = store(b, select(swap, key, old_key), best, j)
                places = store(b, select(swap, place, old_place), places, row, j)
                return values(b, swap, select(swap, old_key, key), select(swap, old_place, place), best, places)

            def insert(*tensors: Value) -> list[Value]:
                place = i.cast("arith.index_cast", i32)
                return loop(b, 0, count, [b.constant(False, i1), key, place, *tensors], displace)[3:]

            key = load(b, keys, row, i)
            return when(b, below(key, load(b, best, count - 1)) | (i < count), [best, places], insert)

        return loop(b, 0, length, [filled(b, [count], b.constant(0, type_)), places], offer)[1:]

    places, cycles = filled(b, [rows, count], b.constant(0, i32)), 2 * length + count * count * _CYCLES_PER_MOVE
    with labelled(b, "top_k"):
        return independent(b, [rows], cycles, [places], one_row)[0]


def top_k(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    old, count = op.operands[0].type, op.result.shape[-1]
    flat = (old.size // old.shape[-1], old.shape[-1])
    x, shape = tensor.reshape(b, scope[op.operands[0]], flat), (flat[0], count)
    keys = pointwise(b, flat, _key_type(old.element), [x], lambda inner, each: _rank(inner, each, old.element, True))

    def column(inner: Builder) -> Value:
        return inner.value("arith.index_cast", [inner.value("linalg.index", dim=1)], i32)

    def element_at(inner: Builder, place: Value) -> Value:
        return load(inner, x, inner.value("linalg.index", dim=0), inner.value("arith.index_cast", [place], index))

    if count <= _INSERTION_COUNT:
        places = _least_by_insertion(b, keys, count)
    else:
        places = tensor.extract_slice(
            b, _radix_sort(b, keys, [generate(b, flat, i32, [], [], column)])[0], [0, 0], shape
        )
    found = generate(b, shape, x.type.element, [places], [identity(2)], element_at)
    return [tensor.reshape(b, each, op.result.shape) for each in (found, places)]


RULES: dict[str, Rule] = {"chlo.top_k": top_k, "stablehlo.sort": sort}
