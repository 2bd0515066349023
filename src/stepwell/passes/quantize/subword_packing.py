"""Packs narrow integers into 32-bit words, so that a vector lane holds a run of one column's weights.

A word of 4-bit weights has elements 0 to 3 in the low halves of its bytes and 4 to 7 in the high halves, so one mask
gives four neighbours as bytes. A word of 8-bit weights has them in order. An integer product multiplies whole words
with `stepwell.dot`; any other product shifts each weight out of its word.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import arith
from stepwell.ir import Builder, Declined, Dense, Operation, TensorType, Value, constant_of
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import i32, index
from stepwell.nests.access import Access, dense_access
from stepwell.nests.constants import array_of, constants_of, elements, for_each_repeat
from stepwell.nests.dataflow import loop_dependences, needed_for
from stepwell.nests.draft import Draft
from stepwell.nests.nest import Nest, is_array, is_static_view, read
from stepwell.nests.reductions import combiner
from stepwell.passes.fusion.fold_constants import evaluate_body
from stepwell.passes.fusion.fuse import inline
from stepwell.passes.quantize.overlap import without_overlap
from stepwell.passes.quantize.value_ranges import Range, range_of
from stepwell.sizes import likely
from stepwell.target import Target

_MOST_UNROLLED_WORDS = 32
_REPACK_REUSE = 8
_WIDENINGS = ("arith.extsi", "arith.extui")


@dataclass(frozen=True)
class _Format:
    """Weights of `field` bits meet activations of `bits`. Each plane is a mask that leaves one weight in each part."""

    field: int
    bits: int
    bias: int | None
    """Weights are stored less this, and so unsigned. With None, they are signed."""
    x_bias: int | None = None
    """Likewise for activations. x86 multiplies unsigned bytes by signed ones, so one of the two has a bias."""

    @property
    def elements(self) -> int:
        return 32 // self.field

    @property
    def planes(self) -> list[tuple[int, int]]:
        """The planes as loops: the size of each, and its step through the elements of a word."""
        return {(4, 8): [(2, 4)], (4, 16): [(2, 1), (2, 4)], (8, 16): [(2, 1)]}.get((self.field, self.bits), [])

    @property
    def part_step(self) -> int:
        return 2 if self.bits == 16 and self.field < 16 else 1


def _is_constant(nest: Nest, value: Value) -> bool:
    inputs, ops = needed_for(nest, [value])
    known = {*inputs, *(result for op in ops for result in op.results)}
    outside = [x for op in ops for x in op.operands if x not in known] + [a.source for a in inputs.values() if a.source]
    return any(map(is_array, outside)) and all(constant_of(x) is not None or constants_of(x) for x in outside)


def _to_words(array: NDArray[Any], field: int, bias: int) -> NDArray[np.int32]:
    """Only the low bits of each element count."""
    low = array.view(np.uint8) if array.itemsize == 1 else array.astype(np.uint8)
    words = np.subtract(low, np.uint8(bias % 256), order="C").view(np.uint32)
    if field == 4:
        words &= np.uint32(0x0F0F0F0F)
        words = words[..., 0::2] | words[..., 1::2] << np.uint32(4)
    return words.view(np.int32)


class WordPacker:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._constants: dict[Hashable, tuple[Dense, object]] = {}
        self._activations: dict[Hashable, Access] = {}

    def _constant_words(self, nest: Nest, value: Value, loop: int, field: int, bias: int) -> Access | None:
        """The weights in words along a loop. The access counts that loop in words."""
        while (op := value.made_by(*_WIDENINGS)) and op in nest.ops and op.operands[0].type.width >= field:
            value = op.operands[0]
        loops = [*sorted(loop_dependences(nest)[value] - {loop}), loop]
        inputs, ops = needed_for(nest, [value])
        sources = [access.source for access in inputs.values() if access.source]
        walks = tuple(access.over(loops).on(None) for access in inputs.values())
        shape = tuple(nest.sizes[each] for each in loops)

        def words(repeat: int) -> Dense | None:
            arrays = [dense for source in sources for dense in constants_of(source)]
            key = ((nest.op, repeat) if ops else arrays[repeat].identity, walks, shape, field, bias)
            if key not in self._constants:
                array = evaluate_body(nest, value, lambda source: array_of(source, repeat))
                if array is None:
                    return None
                order = [each for each in range(len(nest.sizes)) if each not in loops] + loops
                array = array.transpose(order).reshape([array.shape[each] for each in loops])
                packed = _to_words(np.broadcast_to(array, shape), field, bias)
                self._constants[key] = Dense(TensorType(packed.shape, i32), packed, resource=True), arrays
            return self._constants[key][0]

        if (build := for_each_repeat(sources, words)) is None:
            return None
        sizes = [size * field // 32 if each == loop else size for each, size in enumerate(nest.sizes)]
        return dense_access(build(Builder.before(nest.op)), sizes, loops)

    def _word_loop(self, nest: Nest, values: Sequence[Value], elements: int) -> int | None:
        """The reduction loop to pack along: one that nothing but these values follows."""
        depends, (inputs, _) = loop_dependences(nest), needed_for(nest, values)
        loops = [
            loop
            for loop in nest.reductions
            if nest.sizes[loop] % elements == 0 and all(loop in depends.get(value, ()) for value in values)
        ]
        return min(loops, key=lambda loop: sum(abs(access.strides[loop]) for access in inputs.values()), default=None)

    def nibbles(self, nest: Nest) -> Nest | Declined | None:
        """A product that reads constant 4-bit weights from words."""
        for cast in (op for op in nest.ops if op.name in ("arith.sitofp", "arith.uitofp")):
            value = cast.operands[0]
            if value.type.width < 4 or not _is_constant(nest, value):
                continue
            bounds = range_of(value, nest)
            bounds = bounds.unsigned(value.type.width) if cast.name == "arith.uitofp" else bounds
            if bounds.high - bounds.low > 15 or not bounds.within(-128, 127):
                continue
            loop = self._word_loop(nest, [value], 8)
            if loop is None:
                return Declined("no loop of the sum is a multiple of 8 long")
            is_signed = bounds.low < 0 and bounds.within(-8, 7)
            bias = 0 if is_signed or bounds.within(0, 15) else bounds.low
            if (words := self._constant_words(nest, value, loop, 4, bias)) is not None:
                return _unpacking(nest, cast, loop, words, None if is_signed else bias)
        return None

    def _format(self, weights: Range, activations: Range, is_constant: bool, is_grouped: bool) -> _Format | None:
        span, features = weights.high - weights.low, self.target.features
        if not activations.within(-(1 << 15), (1 << 15) - 1) or not weights.is_byte:
            return None
        is_bytes = activations.within(-128, 127)
        if span < 16 and is_constant:
            return _Format(4, 8 if is_bytes else 16, weights.low)
        is_vnni = self.target.has_byte_dot and "dotprod" not in features
        if is_vnni and is_constant and not is_grouped and activations.is_byte and weights.within(-128, 127):
            return _Format(8, 8, None, 0 if activations.low >= 0 else -128)  # Its correction is a constant.
        if is_bytes and is_vnni:
            return _Format(8, 8, weights.low)
        if is_bytes and ("dotprod" in features or activations.low > -128):
            return _Format(8, 8, None if weights.high < 128 else 128)
        return _Format(8, 16, weights.low) if is_constant else _Format(16, 16, None)

    def _words_at_run_time(
        self, nest: Nest, value: Value, loop: int, form: _Format, planes: list[tuple[int, int]], bias: int = 0
    ) -> Access:
        """The access has the nest's loops, with `loop` counted in words; the planes follow each word."""
        inputs, ops = needed_for(nest, [value])
        first, leader = max(inputs.items(), key=lambda item: item[1].footprint(nest.sizes))
        if len(inputs) == 1 and (whole := without_overlap(nest, leader, loop, form.elements)):
            counts, walk, places = whole
            nest = Nest(nest.op, counts, {first: walk}, ops, [])
            words = self._words_at_run_time(nest, value, 0, form, planes, bias)
            return words.at(places, len(places[0].strides))
        loops = sorted(loop_dependences(nest)[value], key=lambda each: -abs(likely(leader.strides[each])))
        loops = [each for each in loops if each != loop] + [loop] if planes else loops
        sizes = [size // form.elements if each == loop else size for each, size in enumerate(nest.sizes)]
        sizes += [size for size, _ in planes]
        axes = loops + list(range(len(nest.sizes), len(sizes)))
        walk_key = leader.over(loops), loops.index(loop), tuple(sizes[each] for each in axes)
        key = (nest.op.parent, walk_key, _body_key(first, ops), form, bias) if len(inputs) == 1 else object()
        if key not in self._activations:

            def part(number: int) -> Callable[[Access], Access]:
                def change(access: Access) -> Access:
                    step = access.strides[loop]
                    strides = [each * form.elements if at == loop else each for at, each in enumerate(access.strides)]
                    strides += [step * stride for _, stride in planes]
                    return Access(access.source, access.offset + number * form.part_step * step, tuple(strides))

                return change

            draft = Draft(nest.op, sizes)
            b, word = draft.b, None
            for number in range(32 // form.bits):
                piece = draft.borrow(nest, value, part(number))
                piece = b.value("arith.subi", [piece, b.constant(bias, i32)]) if bias else piece
                piece = b.value("arith.andi", [piece, b.constant((1 << form.bits) - 1, i32)])
                piece = b.value("arith.shli", [piece, b.constant(number * form.bits, i32)]) if number else piece
                word = b.value("arith.ori", [word, piece]) if word else piece
            assert word is not None
            self._activations[key] = draft.finish(word, axes)
        return dense_access(self._activations[key].source, sizes, axes).over(range(len(nest.sizes)))

    def _correction(self, nest: Nest, sizes: list[int], activations: Access, form: _Format) -> Access:
        """bias * the sum of the activations: what storing the weights less their bias leaves out."""
        outer = sorted(filter(activations.depends_on, nest.parallel), key=lambda loop: -activations.strides[loop])
        inner = list(filter(activations.depends_on, nest.reductions))
        key = (activations.over(outer + inner), len(outer), form)
        if key not in self._activations:
            draft = Draft(nest.op, [*sizes, form.bits // form.field])
            words = draft.read(activations._replace(strides=(*activations.strides, 1)))
            ones = draft.b.constant(0x01010101 if form.bits == 8 else 0x00010001, i32)
            total = draft.b.value("stepwell.dot", [ones, words], bits=form.bits, lhs_unsigned=True, largest_lhs=1)
            total = draft.b.value("arith.muli", [total, draft.b.constant(form.bias, i32)])
            self._activations[key] = draft.finish(total, outer, "arith.addi")
        return dense_access(self._activations[key].source, sizes, outer)

    def dots(self, nest: Nest) -> tuple[Nest, Access | None] | Declined | None:
        """An integer product on words, and what must be added to its results."""
        total = combiner(nest, nest.outputs[0]) if len(nest.outputs) == 1 else None
        if total is None or total.name != "arith.addi" or total.result.type is not i32:
            return None
        product = next(filter(None, (operand.made_by("arith.muli") for operand in total.operands)), None)
        if product is None or product not in nest.ops:
            return None
        depends = loop_dependences(nest)

        def count(value: Value) -> int:
            return likely(math.prod(nest.sizes[loop] for loop in depends.get(value, ())))

        x, w = sorted(
            product.operands, key=lambda v: (range_of(v, nest).magnitude < 256, _is_constant(nest, v), count(v))
        )
        is_constant, bounds = _is_constant(nest, w), range_of(w, nest)
        if not all(set(nest.reductions) <= depends.get(value, frozenset()) for value in (x, w)):
            return None
        is_grouped = _reducing_reader(nest.op) is not None
        if (form := self._format(bounds, range_of(x, nest), is_constant, is_grouped)) is None:
            return Declined("the operands are too wide for a dot instruction")
        if any(likely(nest.points) < _REPACK_REUSE * count(value) for value in ([x] if is_constant else [x, w])):
            return Declined("the operands are not reused enough to pay for packing them")
        if (loop := self._word_loop(nest, [x, w], form.elements)) is None:
            return Declined(f"no loop of the sum is a multiple of {form.elements} long")
        if is_constant:
            weights = self._constant_words(nest, w, loop, form.field, form.bias or 0)
        else:
            weights = self._words_at_run_time(nest, w, loop, form, [], form.bias or 0)
        if weights is None:
            return None
        activations = self._words_at_run_time(nest, x, loop, form, form.planes, form.x_bias or 0)
        sizes = [size // form.elements if each == loop else size for each, size in enumerate(nest.sizes)]
        is_whole = nest.reductions == [loop] and sizes[loop] <= _MOST_UNROLLED_WORDS
        is_whole = is_whole and (sizes[loop] == 1 or is_grouped)
        draft = Draft(nest.op, [1 if each == loop and is_whole else size for each, size in enumerate(sizes)])
        steps = range(sizes[loop] if is_whole else 1)
        words = [(_moved(weights, loop, n), _moved(activations, loop, n)) for n in steps]
        value = _dot(draft, form, bounds, range_of(x, nest), words)
        correction = self._correction(nest, sizes, activations, form) if form.bias else None
        correction = _sums_of_weights(nest, sizes, weights, form.x_bias) if form.x_bias else correction
        output, order = nest.outputs[0], nest.stored_order
        if any(draft.sizes[each] > 1 for each in nest.reductions):
            return draft.nest(value, order, "arith.addi", output.start), correction and correction.over(order)
        assert output.start is not None
        terms = [draft.read(correction)] if correction else []
        if is_array(output.start) or constant_of(output.start) != 0:
            terms.append(draft.read(output.access.on(output.start)) if is_array(output.start) else output.start)
        for term in terms:
            value = draft.b.value("arith.addi", [value, term])
        return draft.nest(value, order), None


def _body_key(source: Value, ops: Sequence[Operation]) -> Hashable:
    """Equal for the same ops on a value."""
    numbers = {value: n for n, value in enumerate([source, *(result for op in ops for result in op.results)])}
    return tuple(
        op
        if op.regions
        else (op.name, op.result.type, attribute_key(op.attributes), *map(numbers.get, op.operands, op.operands))
        for op in ops
    )


def _sums_of_weights(nest: Nest, sizes: list[int], words: Access, bias: int) -> Access:
    """bias * the sum of the constant weights: what storing the activations less their bias leaves out."""
    source, kept = words.source, list(filter(words.depends_on, nest.parallel))
    assert source is not None

    def sums(repeat: int) -> Dense:
        weights = elements(array_of(source, repeat), words, sizes)[..., None].view(np.int8)
        total = weights.sum((*nest.reductions, -1), np.int32).reshape([sizes[each] for each in kept]) * np.int32(bias)
        return Dense(TensorType(total.shape, i32), total, resource=True)

    build = for_each_repeat([source], sums)
    assert build is not None
    return dense_access(build(Builder.before(nest.op)), sizes, kept)


def _moved(access: Access, loop: int, steps: int) -> Access:
    return access.moved(steps * access.strides[loop])


def _dot(draft: Draft, form: _Format, bounds: Range, x_bounds: Range, words: list[tuple[Access, Access]]) -> Value:
    b, left, right, planes = draft.b, [], [], form.bits // form.field
    if form.x_bias is not None:
        left, right = ([draft.read(pair[side]) for pair in words] for side in (1, 0))
        return b.value("stepwell.dot", [*left, *right], bits=8, lhs_unsigned=True, largest_lhs=255)
    mask = b.constant(sum(((1 << form.field) - 1) << at for at in range(0, 32, form.bits)), i32)
    is_unsigned = form.bias == bounds.low
    for weights, activations in words:
        word = draft.read(weights)
        for plane in range(planes):
            shifted = b.value("arith.shrui", [word, b.constant(plane * form.field, i32)]) if plane else word
            left.append(b.value("arith.andi", [shifted, mask]) if planes > 1 else word)
            right.append(draft.read(activations.moved(plane)))
    largest = Range(bounds.low - (form.bias or 0), bounds.high - (form.bias or 0)).magnitude
    promise = None if form.bits == 8 and not is_unsigned and x_bounds.low == -128 else largest
    return b.value("stepwell.dot", [*left, *right], bits=form.bits, lhs_unsigned=is_unsigned, largest_lhs=promise)


def _unpacking(nest: Nest, cast: Operation, loop: int, words: Access, bias: int | None) -> Nest:
    """The nest with `loop` run as (word, half of a byte, byte), and the cast's operand taken from the word."""
    split = nest.split(loop, 8).split(loop + 1, 4)
    draft, loops = Draft(nest.op, split.sizes), range(len(split.sizes))
    b, word = draft.b, draft.read(words.over([*range(loop + 1), None, None, *range(loop + 1, len(nest.sizes))]))
    steps = tuple({loop + 1: 4, loop + 2: 8}.get(each, 0) for each in loops)
    position = Access(None, 28, tuple(-step for step in steps)) if bias is None else Access(None, 0, steps)
    shift = b.value("arith.index_cast", [draft.read(position, Value(index))], i32)
    if bias is None:
        weight = b.value("arith.shrsi", [b.value("arith.shli", [word, shift]), b.constant(28, i32)])
    else:
        weight = b.value("arith.andi", [b.value("arith.shrui", [word, shift]), b.constant(15, i32)])
        weight = b.value("arith.addi", [weight, b.constant(bias, i32)]) if bias else weight
    mapping = {cast.result: arith.convert(b, weight, cast.result.type, False)}
    for op in split.ops:
        if op is not cast:
            b.clone(op, mapping)
    outputs = [replace(output, value=mapping.get(output.value, output.value)) for output in split.outputs]
    whole = Nest(nest.op, split.sizes, split.inputs | draft.inputs, b.block.ops, outputs)
    whole.inputs, whole.ops = needed_for(whole, [output.value for output in outputs])
    return whole.over(loops)


def _reducing_reader(op: Operation) -> Nest | None:
    """The reduction that is the only reader of a result, and reads each element once."""
    value = op.result
    while len(value.uses) == 1 and is_static_view(user := next(iter(value.uses))):
        value = user.result
    reader = read(next(iter(value.uses))) if len(value.uses) == 1 else None
    if reader is None or not reader.reductions or reader.has_jumps:
        return None
    return reader if reader.points == op.result.type.size and reader.op.parent is op.parent else None


def inline_into_reduction(nest: Nest) -> Nest | None:
    """The reduction that is the only reader of an unrolled product, with the product computed inside it."""
    if (reader := _reducing_reader(nest.op)) is None:
        return None
    reads = [value for value, access in reader.inputs.items() if access.source is nest.op.result]
    return reader if len(reads) == 1 and inline(reader, reads[0], nest) else None
