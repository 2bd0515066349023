"""The few ops and attribute names of our own. They print in the generic form, so that upstream tools accept them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from stepwell.dialects.constraints import check_region, only_block
from stepwell.ir import Block, Builder, MemRefType, Operation, Region, Type, kinds
from stepwell.ir.definition import AttributeKind, define
from stepwell.ir.types import ComplexType, TensorType, bf16, f32, i32, index

ENCODING = "stepwell.abi.encoding"
"""On an argument or result: the type that callers see, where lowering has changed it."""
OUTPUT = "stepwell.abi.output"
"""On an argument: it is donated, and the result of this number is written into it."""
ALIAS = "tf.aliasing_output"
"""How JAX spells that."""
RESULT = "stepwell.abi.result"
"""On a memref argument: the call provides it, and it is the result of this number."""
KERNEL = "stepwell.kernel"
"""The op that holds the Linalg ops of one kernel, and the attribute of the function that it is outlined into."""
LAYER = "stepwell.layer"
"""On a function: it is a layer that the program repeats. Its first argument says which repeat a call is."""
PRECISION = "stepwell.precision"
"""On the `arith.mulf` of a product: "highest", "high" or "medium". Without one, it is exact.

On an `arith.truncf` to bf16, "medium" lets it make subnormals zero.
"""
WEIGHTS = "stepwell.weights"
"""On an argument of a kernel: every call passes a constant."""
WORK = "stepwell.work"
"""On a kernel: its arithmetic operations and the bytes that it reads and writes."""
SCHEDULE = "stepwell.schedule"
"""On a kernel: how it runs. See schedule.py."""
LABEL = "stepwell.label"
"""On a loop outside the kernels: what it computes. `explain` gives it a line."""
INDEPENDENT = "stepwell.independent"
"""On an `scf.for`: each iteration uses only its own part of what is carried, and takes about this many cycles."""
TASKS = "stepwell.tasks"
"""On an `scf.forall`: it has few iterations, so each may allocate, and the C functions that it calls are reentrant."""
VALUE = "stepwell.abi.value"
"""On an argument that is one integer: it is a size, and must be this."""
CONDITIONS = "stepwell.conditions"
"""On a public function: sizes that must be at least 0 for a call to be valid, beside the bounds of its symbols."""


def _refuse(value: Any) -> None:
    raise ValueError


_SIZE = AttributeKind("a size that the compiler made", _refuse)


def verify_abi(function: Operation, dictionaries: Iterable[dict[str, Any]]) -> None:
    """Check the attributes of a function's arguments and results."""
    for attributes in dictionaries:
        for name in (ALIAS, OUTPUT, RESULT):
            if not isinstance(number := attributes.get(name, 0), int) or isinstance(number, bool) or number < 0:
                raise function.error(f"expects the number of a result as '{name}'")
        if not isinstance(attributes.get(ENCODING, i32), Type):
            raise function.error(f"expects a type as '{ENCODING}'")


def enclose(ops: Sequence[Operation]) -> Operation:
    """Move ops of one block into a new kernel, in the place of the last. It yields what is used outside it."""
    b, body = Builder.after(ops[-1]), Block()
    b.location = ops[-1].location
    for op in ops:
        body.insert(op.detach())
    inside = {inner for op in ops for inner in op.walk()} if any(op.results for op in ops) else set()
    users = {value: [user for user in value.uses if user not in inside] for op in ops for value in op.results}
    yielded = [value for value in users if users[value]]
    b.at_end(body).op("stepwell.yield", yielded)
    kernel = b.op(KERNEL, (), [value.type for value in yielded], regions=[Region(body)])
    for value, result in zip(yielded, kernel.results, strict=True):
        value.replace_uses(result, users[value])
    return kernel


def dissolve(kernel: Operation) -> list[Operation]:
    """Put a kernel's ops in its place, and return those that are Linalg ops."""
    ops = [op for op in kernel.body if op.has("structured")]
    kernel.replace(Builder.before(kernel).take(kernel.body))
    return ops


def _parts_type(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    if not isinstance(type_, MemRefType) or type_.has_layout or not isinstance(type_.element, ComplexType):
        raise op.error(f"expects a dense memref of complex numbers, found {type_}")
    return [MemRefType([2 * type_.size], type_.element.part)]


def _verify_dot(op: Operation) -> None:
    if op["bits"] not in (8, 16) or not op.operands:
        raise op.error("multiplies one or more pairs of words, in parts of 8 or 16 bits")
    if op.result.type.element is not i32 or any(operand.type is not op.result.type for operand in op.operands):
        raise op.error("expects its operands and result to have one type, of i32 elements")


def _verify_kernel(op: Operation) -> None:
    only_block(op, op.regions[0], "stepwell.yield")
    check_region(op, op.regions[0], [], "stepwell.yield", [result.type for result in op.results])


# Runs its ops, which may use any value from outside. They will share one function, and as many loops as they can.
define(KERNEL, "", "results*", regions="region", traits="pure", verify=_verify_kernel)
define("stepwell.yield", "operands*", traits="terminator")


def _verify_choose(op: Operation) -> None:
    if (
        op.operands[0].type is not index
        or not op.operands[1:]
        or any(x.type is not op.result.type for x in op.operands[1:])
    ):
        raise op.error("expects an index, and then one or more values of the result's type")


# The value of a symbolic size, which is the same all through one call.
define("stepwell.size", "", "result", traits="pure", attributes={"value": _SIZE})
# A small tensor of integers, some of which are symbolic sizes.
define("stepwell.sizes", "", "result", traits="pure", attributes={"values": kinds.tuple_of(_SIZE)})

# The option of this number. In a layer, the options are one weight as each repeat has it.
define("stepwell.choose", "number options*", "result", traits="pure", verify=_verify_choose)

# Its result is its operand, and no folding or fusion looks through it.
define("stepwell.optimization_barrier", "operand", "result", traits="reads", infer=lambda op: [op.operands[0].type])

# The same memory as a flat buffer of alternating real and imaginary parts.
define("stepwell.complex_parts", "source", "result", traits="pure", infer=_parts_type)

# Each i32 holds four 8-bit or two 16-bit integers. The result is the sum of the products of all the parts of
# lhs[i] and rhs[i], over all i. The parts of rhs are signed, and those of lhs are unless `lhs_unsigned`.
# `largest_lhs` promises that no part of lhs has a greater magnitude, and, if lhs is signed bytes, no rhs is -128.
define(
    "stepwell.dot",
    "lhs* rhs*",
    "result",
    segmented=False,
    traits="pure elementwise",
    attributes={"bits": kinds.I64, "lhs_unsigned": kinds.FLAG, "largest_lhs": kinds.I64.optional()},
    infer=lambda op: [op.operands[0].type],
    verify=_verify_dot,
)


def _words_type(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    is_dense = isinstance(type_, TensorType) or (isinstance(type_, MemRefType) and not type_.has_layout)
    if not is_dense or not type_.is_static or type_.element is not bf16 or type_.size % 2:
        raise op.error(f"expects a dense array of an even number of bf16, found {type_}")
    return [type_.with_shape([type_.size // 2]).with_element(i32)]


def _bf16_dot_type(op: Operation) -> list[Type]:
    left, right = (operand.type for operand in op.operands)
    if left is not right or left.element is not i32:
        raise op.error("expects its operands to have one type, of i32 elements")
    return [left.with_element(f32)]


# The same memory as a flat array of i32, each of which holds two neighbours.
define("stepwell.words", "source", "result", traits="pure", infer=_words_type)
# Each i32 holds two bf16. The result is the sum of their two products, in f32. Subnormals may count as zero.
define("stepwell.dot_bf16", "lhs rhs", "result", traits="pure elementwise", infer=_bf16_dot_type)

# A call of the C function `symbol`. A tensor or memref is passed as a pointer to its dense elements, and a scalar by
# value. The C arguments are the inputs and then the outputs, or `order` lists the operand for each; when `packed`,
# there is one argument, an array of the pointers. When `checked`, the function returns an int32 and anything but 0
# fails the call. On tensors, result i starts as a copy of `outputs[i]`. On memrefs there are no results.
define(
    "stepwell.extern_call",
    "inputs* outputs*",
    "results*",
    attributes={
        "symbol": kinds.STRING,
        "order": kinds.I64_ARRAY.optional(),
        "packed": kinds.FLAG,
        "checked": kinds.FLAG,
    },
)
