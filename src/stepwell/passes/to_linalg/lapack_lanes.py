"""A batch of LAPACK calls on small real matrices, as vector code in which each lane works on a matrix of its own.

A call of the library costs hundreds of cycles before it does any arithmetic, and a short row leaves most lanes idle.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stepwell.builders.formulas import Emitter, Scalar
from stepwell.builders.scalar_loops import independent, labelled, values
from stepwell.dialects import tensor
from stepwell.dialects.vector_memory import transfer_read, transfer_write
from stepwell.ir import Builder, Operation, Value, VectorType
from stepwell.passes.to_linalg import small_factorisations as small
from stepwell.passes.to_linalg.scope import Unconvertible
from stepwell.passes.to_linalg.small_factorisations import Matrix
from stepwell.passes.to_linalg.tensors import filled, padded, transposed
from stepwell.sizes import ceil_div, is_symbolic, likely

_LONGEST_SIDE = 8
_LEAST_BATCH = 16
_GROUP_BYTES = 64
"""The matrices of a group have this many bytes of each element: a cache line, and the widest register."""
_CYCLES_PER_ELEMENT = 40

Option = Callable[[str], str]
Results = list[list[Scalar] | None]
"""The elements of each result, row by row. None is for one that nothing reads."""


def _flat(a: Matrix) -> list[Scalar]:
    return [x for row in a for x in row]


def _cholesky(option: Option, a: Matrix) -> Results:
    a = a if option("uplo") == "L" else small.transposed(a)
    info = small.cholesky(a)
    return [_flat(a if option("uplo") == "L" else small.transposed(a)), [info]]


def _lu(option: Option, a: Matrix) -> Results:
    pivots, info = small.lu(a)
    return [_flat(a), pivots, [info]]


def _triangular_solve(option: Option, a: Matrix, x: Matrix) -> Results:
    """X A = B is solved as Aᵀ Xᵀ = Bᵀ."""
    is_left, is_lower = option("side") == "L", option("uplo") == "L"
    if (option("trans_x") != "N") == is_left:
        a, is_lower = small.transposed(a), not is_lower
    solved = [
        small.substitute(a, side, is_lower, option("diag") == "U") for side in (small.transposed(x) if is_left else x)
    ]
    return [_flat(small.transposed(solved) if is_left else solved)]


def _qr(option: Option, a: Matrix) -> Results:
    columns = small.transposed(a)
    taus = small.qr(columns)
    return [_flat(small.transposed(columns)), taus]


def _householder_product(option: Option, a: Matrix, taus: Matrix) -> Results:
    return [_flat(small.transposed(small.householder_product(small.transposed(a), taus[0])))]


def _eigenvalues(option: Option, a: Matrix) -> Results:
    found = small.eigenvalues(a if option("uplo") == "L" else small.transposed(a))
    return [None, found, [small.integer(found[0], 0)]]


def _singular_values(option: Option, a: Matrix) -> Results:
    found = small.singular_values(a)
    return [None, found, None, None, [small.integer(found[0], 0)]]


_ROUTINES: dict[str, tuple[Callable[..., Results], tuple[int, ...]]] = {
    "potrf": (_cholesky, ()),
    "getrf": (_lu, ()),
    "trsm": (_triangular_solve, ()),
    "geqrf": (_qr, ()),
    "orgqr": (_householder_product, ()),
    "syevd": (_eigenvalues, (0,)),
    "gesdd": (_singular_values, (0, 2, 3)),
    "gesvd": (_singular_values, (0, 2, 3)),
}
"""Each with the results that it lacks. Eigenvectors and singular vectors would not have the signs of LAPACK's."""


def suits(op: Operation, name: str, batch: Sequence[int]) -> bool:
    sides = [size for x in op.operands for size in x.shape[len(batch) :]]
    if name not in _ROUTINES or op.operands[0].type.is_complex or likely(math.prod(batch)) < _LEAST_BATCH:
        return False
    is_small = not any(map(is_symbolic, sides)) and 0 < min(sides) <= max(sides) <= _LONGEST_SIDE
    is_valid = is_small and (name != "orgqr" or sides == sorted(sides, reverse=True))
    return is_valid and not any(result.uses for at, result in enumerate(op.results) if at in _ROUTINES[name][1])


def call(op: Operation, b: Builder, name: str, option: Option, operands: Sequence[Value], rank: int) -> list[Value]:
    """`rank` is that of the batch. Each array is rearranged as [group, element, lane], and back."""
    count, lanes = math.prod(operands[0].shape[:rank]), _GROUP_BYTES // operands[0].type.item_bytes
    groups, (routine, lacking) = ceil_div(count, lanes), _ROUTINES[name]
    made = [result for at, result in enumerate(op.results) if at not in lacking]

    def length(x: Value) -> int:
        return math.prod(x.shape[rank:])

    def grouped(x: Value) -> Value:
        rows, zero = tensor.reshape(b, x, (count, length(x))), b.constant(0, x.type.element)
        whole = padded(b, rows, zero, [(0, groups * lanes - count), (0, 0)], [1, 1])
        return transposed(b, tensor.reshape(b, whole, (groups, lanes, length(x))), [0, 2, 1])

    def ungrouped(x: Value, old: Value) -> Value:
        rows = tensor.reshape(b, transposed(b, x, [0, 2, 1]), (groups * lanes, length(old)))
        return tensor.reshape(b, tensor.extract_slice(b, rows, [0, 0], [count, length(old)]), old.shape)

    def one_group(place: list[Scalar], *results: Value) -> list[Value]:
        emitter, matrices = Emitter(b), []
        for x, old in zip(inputs, operands, strict=True):
            type_, width = VectorType([lanes], x.type.element), old.shape[-1]
            flat = [Scalar(emitter, transfer_read(b, x, values(b, *place, at, 0), type_)) for at in range(length(old))]
            matrices.append([flat[at : at + width] for at in range(0, len(flat), width)])
        found, written = [each for each in routine(option, *matrices) if each is not None], list(results)
        if [(len(x), x[0].type.element) for x in found] != [(length(x), x.type.element) for x in made]:
            raise Unconvertible(
                f"does not have the result types that {op['call_target_name']} gives for these operands"
            )
        for number, elements in enumerate(found):
            for at, element in enumerate(elements):
                written[number] = transfer_write(b, element.value, written[number], values(b, *place, at, 0)).result
        return written

    inputs = list(map(grouped, operands))
    outputs = [tensor.empty(b, (groups, length(x), lanes), x.type.element) for x in made]
    with labelled(b, name):
        outputs = independent(b, [groups], _CYCLES_PER_ELEMENT * sum(map(length, operands)), outputs, one_group)
    finished = {old: ungrouped(x, old) for x, old in zip(outputs, made, strict=True)}
    return [finished.get(x) or filled(b, x.shape, b.constant(0, x.type.element)) for x in op.results]
