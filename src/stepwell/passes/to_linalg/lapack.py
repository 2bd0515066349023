"""JAX's LAPACK custom calls, as calls of the Fortran routines, once for each matrix of a batch.

Here a matrix is column-major: a tensor of shape (columns, rows). Workspaces have LAPACK's documented least sizes, and
room for its blocked algorithms.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell.builders.formulas import Scalar, select
from stepwell.builders.scalar_loops import independent, labelled, load, loop, nest, offsets, store, when
from stepwell.dialects import tensor
from stepwell.ir import Builder, Operation, TensorType, Type, Value
from stepwell.ir.types import ComplexType, f32, f64, i1, i8, i32
from stepwell.passes.to_linalg import lapack_lanes
from stepwell.passes.to_linalg.scalars import compare
from stepwell.passes.to_linalg.scope import Scope, Unconvertible
from stepwell.passes.to_linalg.tensors import filled, padded, transposed
from stepwell.sizes import likely

_ELEMENTS = {"s": f32, "d": f64, "c": ComplexType(f32), "z": ComplexType(f64)}
_BLOCK = 64
_REFLECTOR_BLOCK = (_BLOCK + 1) * _BLOCK
"""Room for the triangular factor of a block of reflectors, which gehrd and ormqr keep in their workspace."""
_THREADED_ELEMENTS = 10_000
"""A library may give a matrix this large threads of its own, so a batch of them runs in order."""
_CYCLES_PER_CALL, _CYCLES_PER_ELEMENT = 500, 10
_BAD_MATRIX = -4
"""The `info` that gesdd gives for a matrix with a NaN."""


class Out(NamedTuple):
    """An argument that the routine writes."""

    value: Value


Argument = Value | Out | int | str


@dataclass
class Routine:
    b: Builder
    symbol: str
    element: Type
    options: dict[str, Any]

    @property
    def real(self) -> Type:
        return self.element.part if isinstance(self.element, ComplexType) else self.element

    def option(self, name: str) -> str:
        if not isinstance(self.options.get(name), int):
            raise Unconvertible(f"needs a character code as '{name}' in the backend_config of {self.symbol[:-1]}")
        return chr(self.options[name])

    def number(self, name: str) -> int:
        if not isinstance(self.options.get(name), int):
            raise Unconvertible(
                f"needs an integer or a boolean as '{name}' in the backend_config of {self.symbol[:-1]}"
            )
        return int(self.options[name])

    def zeros(self, *shape: int) -> Value:
        return filled(self.b, shape, self.b.constant(0, self.element))

    def new(self, element: Type, *shape: int) -> Out:
        return Out(tensor.empty(self.b, shape, element))

    def work(self, element: Type, size: int) -> list[Argument]:
        return [self.new(element, size), size]

    def real_work(self, size: int) -> list[Argument]:
        """The workspace that only the complex routines take."""
        return [self.new(self.real, size)] if self.element.is_complex else []

    def info(self) -> Out:
        return self.new(i32, 1)

    def __call__(self, *arguments: Argument) -> list[Value]:
        """Call it, with everything by reference, and return what it wrote."""
        inputs = [self._in_memory(x) for x in arguments if not isinstance(x, Out)]
        outputs = [x.value for x in arguments if isinstance(x, Out)]
        read, written = iter(range(len(inputs))), iter(range(len(inputs), len(arguments)))
        order = tuple(next(written if isinstance(x, Out) else read) for x in arguments)
        types = [x.type for x in outputs]
        return self.b.op("stepwell.extern_call", [inputs, outputs], types, symbol=self.symbol, order=order).results

    def _in_memory(self, x: Value | int | str) -> Value:
        if isinstance(x, str):
            return self.b.constant(ord(x), TensorType([1], i8))
        if not isinstance(x, Value) and x >= 1 << 31:
            raise Unconvertible(f"needs the size {x}, which LAPACK's 32-bit integers cannot hold")
        return x if isinstance(x, Value) else self.b.constant(x, TensorType([1], i32))


def _is_nan(b: Builder, x: Value) -> Scalar:
    return Scalar.of(b, compare(b, "NE", x.type, x, x))


def _has_nan_or_infinity(b: Builder, a: Value) -> Scalar:
    def look(position: list[Scalar], found: Value) -> list[Value]:
        x = load(b, a, *position)
        difference = b.value("complex.sub" if x.type.is_complex else "arith.subf", [x, x])
        return [(_is_nan(b, difference) | found).value]

    return Scalar.of(b, nest(b, [(0, size) for size in a.shape], [b.constant(False, i1)], look)[0])


def _first_nan_pivot(b: Builder, factors: Value) -> Scalar:
    """Its place on the diagonal, or else the diagonal's length."""

    def look(k: Scalar, first: Value) -> list[Value]:
        return [select(_is_nan(b, load(b, factors, k, k)), k.at_most(first), first).value]

    return Scalar.of(b, loop(b, 0, min(factors.shape), [min(factors.shape)], look)[0])


def _failing_if(b: Builder, condition: Scalar, info: Value, code: Value) -> Value:
    return store(b, select(condition, code, load(b, info, 0)), info, 0)


def _cholesky(f: Routine, a: Value) -> list[Value]:
    """A pivot that is NaN is a failure, as in LAPACK's own code. OpenBLAS does not report it."""
    b, n = f.b, a.shape[0]
    factor, info = f(f.option("uplo"), n, Out(a), n, f.info())
    k = _first_nan_pivot(b, factor)
    return [factor, _failing_if(b, k < n, info, b.value("arith.index_cast", [(k + 1).value], i32))]


def _lu(f: Routine, a: Value) -> list[Value]:
    """A pivot that is NaN makes NaN of all that is divided by it. OpenBLAS leaves numbers there."""
    b, (n, m) = f.b, a.shape
    factors, *rest = f(m, n, Out(a), m, f.new(i32, min(m, n)), f.info())
    k = _first_nan_pivot(b, factors)
    spoiled = nest(b, [(k, n), (k + 1, m)], [factors], lambda at, x: [store(b, load(b, x, k, k), x, *at)])
    return [*spoiled, *rest]


def _triangular_solve(f: Routine, a: Value, x: Value) -> list[Value]:
    (n, m), one = x.shape, f.b.constant(1, TensorType([1], f.element))
    return f(*map(f.option, ("side", "uplo", "trans_x", "diag")), m, n, one, a, a.shape[0], Out(x), m)


def _tridiagonal_solve(f: Routine, below: Value, diagonal: Value, above: Value, x: Value) -> list[Value]:
    """JAX stores the subdiagonal from its second element on."""
    (columns, n), zero = x.shape, f.b.constant(0, f.element)
    shifted, *rest = f(
        n, columns, Out(padded(f.b, below, zero, [(-1, 1)], [1])), Out(diagonal), Out(above), Out(x), n, f.info()
    )
    return [padded(f.b, shifted, zero, [(1, -1)], [1]), *rest]


def _qr(f: Routine, a: Value) -> list[Value]:
    n, m = a.shape
    return f(m, n, Out(a), m, f.new(f.element, min(m, n)), *f.work(f.element, n * _BLOCK), f.info())[:2]


def _pivoted_qr(f: Routine, a: Value, pivots: Value) -> list[Value]:
    n, m = a.shape
    work = f.work(f.element, 2 * n + (n + 1) * _BLOCK) + f.real_work(2 * n)
    return f(m, n, Out(a), m, Out(pivots), f.new(f.element, min(m, n)), *work, f.info())[:3]


def _householder_product(f: Routine, a: Value, scales: Value) -> list[Value]:
    n, m = a.shape
    return f(m, n, scales.shape[0], Out(a), m, scales, *f.work(f.element, n * _BLOCK), f.info())[:1]


def _householder_multiply(f: Routine, a: Value, scales: Value, c: Value) -> list[Value]:
    """The routine changes `a` and then restores it, so it gets a copy."""
    (n, m), k = c.shape, scales.shape[0]
    if not k:
        return [c]
    side = "L" if f.number("left") else "R"
    transpose = "N" if not f.number("transpose") else "C" if f.element.is_complex else "T"
    work = f.work(f.element, max(m, n) * _BLOCK + _REFLECTOR_BLOCK)
    return [f(side, transpose, m, n, k, Out(a), a.shape[1], scales, Out(c), m, *work, f.info())[1]]


def _hessenberg(f: Routine, a: Value) -> list[Value]:
    n, low, high = a.shape[0], f.number("low"), f.number("high")
    if not 1 <= low <= high <= n:
        raise Unconvertible(f"needs 1 <= low <= high <= {n}, found {low} and {high}")
    work = f.work(f.element, n * _BLOCK + _REFLECTOR_BLOCK)
    reduced, scales, _, info = f(n, low, high, Out(a), n, f.new(f.element, n - 1), *work, f.info())
    return [reduced, scales, info]


def _tridiagonal(f: Routine, a: Value) -> list[Value]:
    n = a.shape[0]
    found = f.new(f.real, n), f.new(f.real, n - 1), f.new(f.element, n - 1)
    *results, _, info = f(f.option("uplo"), n, Out(a), n, *found, *f.work(f.element, n * _BLOCK), f.info())
    return [*results, info]


def _eigenvalues(f: Routine, n: int) -> list[Out]:
    """A real routine gives the real parts and the imaginary parts apart."""
    return [f.new(f.element, n) for _ in range(1 if f.element.is_complex else 2)]


def _qr_iteration_work(f: Routine, n: int) -> list[Argument]:
    return f.work(f.element, (4 + 2 * _BLOCK) * n + 2 * _REFLECTOR_BLOCK) + f.real_work(2 * n)


def _schur(f: Routine, a: Value) -> list[Value]:
    """Without sorting, the routine uses neither its function to select eigenvalues nor its array of booleans."""
    if f.option("sort") != "N":
        raise Unconvertible("cannot sort the eigenvalues")
    n, unused = a.shape[0], 0
    values = _eigenvalues(f, n)
    outputs: list[Out | int] = [f.new(i32, 1), *values, Out(f.zeros(n, n)), n]
    found = f(f.option("mode"), "N", unused, n, Out(a), n, *outputs, *_qr_iteration_work(f, n), unused, f.info())
    form, selected, *parts, vectors = found[: 3 + len(values)]
    return [form, vectors, *parts, selected, found[-1]]


def _complex_vectors(f: Routine, packed: Value, imaginary_parts: Value) -> Value:
    """For a pair of conjugate eigenvalues, geev gives the first vector's real part and then its imaginary part."""
    b, n, element = f.b, packed.shape[0], ComplexType(f.element)

    def one_vector(j: Scalar, vectors: Value) -> list[Value]:
        part = Scalar.of(b, load(b, imaginary_parts, j))
        is_first, is_second = part > 0, part < 0
        real_at, imaginary_at = select(is_second, (j - 1).at_least(0), j), select(is_first, (j + 1).at_most(n - 1), j)

        def one_element(i: Scalar, vectors: Value) -> list[Value]:
            y = Scalar.of(b, load(b, packed, imaginary_at, i))
            parts = [load(b, packed, real_at, i), select(is_first, y, select(is_second, -y, y.like(0))).value]
            return [store(b, b.value("complex.create", parts, element), vectors, j, i)]

        return loop(b, 0, n, [vectors], one_element)

    return loop(b, 0, n, [tensor.empty(b, (n, n), element)], one_vector)[0]


def _eig(f: Routine, a: Value) -> list[Value]:
    """The routine takes a matrix that is not finite for an illegal argument. It gets zeros, and the call fails."""
    a, is_bad = _zeros_if_not_finite(f, a)
    n, jobs = a.shape[0], (f.option("compute_left"), f.option("compute_right"))
    values = _eigenvalues(f, n)
    outputs: list[Out | int] = [*values, Out(f.zeros(n, n)), n, Out(f.zeros(n, n)), n]
    found = f(*jobs, n, Out(a), n, *outputs, *_qr_iteration_work(f, n), f.info())
    *parts, left, right = found[1 : 3 + len(values)]
    if not f.element.is_complex:
        left, right = (_complex_vectors(f, x, parts[1]) for x in (left, right))
    return [*parts, left, right, _failing_if(f.b, is_bad, found[-1], f.b.constant(_BAD_MATRIX, i32))]


def _eigh(f: Routine, a: Value) -> list[Value]:
    n = a.shape[0]
    size = 1 + (6 + _BLOCK) * n + 2 * n * n
    work = f.work(f.element, size) + (f.work(f.real, size) if f.element.is_complex else []) + f.work(i32, 3 + 5 * n)
    vectors, values, *_, info = f(f.option("mode"), f.option("uplo"), n, Out(a), n, f.new(f.real, n), *work, f.info())
    return [vectors, values, info]


def _zeros_if_not_finite(f: Routine, a: Value) -> tuple[Value, Scalar]:
    """The matrix to give a routine that cannot take an infinity or a NaN, and whether it had one."""
    is_bad = _has_nan_or_infinity(f.b, a)
    return when(f.b, is_bad, [a], lambda x: [f.zeros(*x.shape)])[0], is_bad


def _svd(f: Routine, a: Value) -> list[Value]:
    """By divide and conquer (gesdd) or by QR iteration (gesvd).

    Both can loop for ever on a matrix that is not finite. They get zeros in its place, and the call fails.
    """
    a, is_bad = _zeros_if_not_finite(f, a)
    (n, m), mode, least = a.shape, f.option("mode"), min(a.shape)
    u_columns, v_rows = (least, least) if mode == "S" else (m, n) if mode == "A" else (1, 1)
    factors = f.new(f.real, least), f.new(f.element, u_columns, m), m, f.new(f.element, n, v_rows), v_rows
    square = 0 if mode == "N" else least
    work = f.work(f.element, 4 * square * square + 10 * least + (m + n) * _BLOCK)
    work += f.real_work(7 * least + 5 * square * square + 2 * square * max(m, n))
    if "gesdd" in f.symbol:
        *found, info = f(mode, m, n, Out(a), m, *factors, *work, f.new(i32, 8 * least), f.info())
    else:
        *found, info = f(mode, mode, m, n, Out(a), m, *factors, *work, f.info())
    if mode == "N":
        found[2:4] = (f.zeros(size, size) for size in (m, n))
    return [*found[:4], _failing_if(f.b, is_bad, info, f.b.constant(_BAD_MATRIX, i32))]


class Binding(NamedTuple):
    build: Callable[..., list[Value]]
    operands: str
    """The sizes of each operand's axes after the batch, a letter for each."""


_BINDINGS = {
    "potrf": Binding(_cholesky, "nn"),
    "getrf": Binding(_lu, "mn"),
    "trsm": Binding(_triangular_solve, "kk mn"),
    "gtsv": Binding(_tridiagonal_solve, "m m m mn"),
    "geqrf": Binding(_qr, "mn"),
    "geqp3": Binding(_pivoted_qr, "mn n"),
    "orgqr": Binding(_householder_product, "mn k"),
    "ungqr": Binding(_householder_product, "mn k"),
    "ormqr": Binding(_householder_multiply, "kj r mn"),
    "unmqr": Binding(_householder_multiply, "kj r mn"),
    "gehrd": Binding(_hessenberg, "nn"),
    "sytrd": Binding(_tridiagonal, "nn"),
    "hetrd": Binding(_tridiagonal, "nn"),
    "gees": Binding(_schur, "nn"),
    "geev": Binding(_eig, "nn"),
    "syevd": Binding(_eigh, "nn"),
    "heevd": Binding(_eigh, "nn"),
    "gesdd": Binding(_svd, "mn"),
    "gesvd": Binding(_svd, "mn"),
}


def _batch_of(f: Routine, binding: Binding, operands: Sequence[Value]) -> tuple[int, ...]:
    """The batch's shape, once the operands are known to be what the routine will take them for."""
    forms = binding.operands.split()
    batch = operands[0].shape[: -len(forms[0])] if operands else ()
    sizes: dict[str, int] = {}
    fits = len(operands) == len(forms)
    for position, (x, form) in enumerate(zip(operands, forms, strict=False)):
        own = x.shape[len(batch) :]
        fits &= x.type.element is (i32 if binding.build is _pivoted_qr and position else f.element)
        fits &= x.shape[: len(batch)] == batch and len(own) == len(form)
        fits &= all(sizes.setdefault(letter, size) == size for letter, size in zip(form, own, strict=False))
    if fits and binding.build is _triangular_solve:
        fits = sizes["k"] == sizes["m" if f.option("side") == "L" else "n"]
    if fits and binding.build is _householder_multiply:
        fits = sizes["k"] == sizes["m" if f.number("left") else "n"] and sizes["r"] <= min(sizes["k"], sizes["j"])
    if not fits:
        found = ", ".join(x.type.text for x in operands)
        raise Unconvertible(f"expects batches of {f.element} in the shapes '{binding.operands}', found ({found})")
    return batch


def call(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    target, operands = op["call_target_name"], scope.all(op.operands)
    name = re.fullmatch(r"lapack_([sdcz])(\w+)_ffi", target)
    if name is None or name[2] not in _BINDINGS:
        raise Unconvertible(f"calls {target}, but the LAPACK routines that are bound are {', '.join(_BINDINGS)}")
    options = op.attributes.get("mhlo.backend_config", op["backend_config"])
    binding = _BINDINGS[name[2]]
    routine = Routine(b, f"{name[1]}{name[2]}_", _ELEMENTS[name[1]], options if isinstance(options, dict) else {})
    batch = _batch_of(routine, binding, operands)
    matrices = [x for x in operands if x.type.rank == len(batch) + 2]
    if not matrices[-1].type.size:
        return [filled(b, result.shape, b.constant(0, result.type.element)) for result in op.results]
    if all(x.shape[: len(batch)] == batch for x in op.results) and lapack_lanes.suits(op, name[2], batch):
        return lapack_lanes.call(op, b, name[2], routine.option, operands, len(batch))
    if binding.build is _eigh and not op.results[0].uses:  # JAX asks for eigenvectors even in `eigvalsh`.
        routine.options = routine.options | {"mode": ord("N")}
    count = math.prod(batch)

    def flat(x: Value) -> tuple[int, ...]:
        return count, *(x.shape[len(batch) :] or (1,))

    def swapped(x: Value) -> Value:
        return transposed(b, x, [0, 2, 1]) if x.type.rank == 3 else x

    def window(x: Value, i: Scalar) -> tuple[list[int | Value], list[int]]:
        return offsets(i, *[0] * (x.type.rank - 1)), [1, *x.shape[1:]]

    def one_matrix(i: Scalar, *results: Value) -> list[Value]:
        found = binding.build(routine, *(tensor.extract_slice(b, x, *window(x, i), shape=x.shape[1:]) for x in inputs))
        if [x.type for x in found] != [x.type.with_shape(x.shape[1:]) for x in results]:
            raise Unconvertible(f"does not have the result types that {target} gives for these operands")
        return [tensor.insert_slice(b, x, y, *window(y, i)) for x, y in zip(found, results, strict=True)]

    inputs = [swapped(tensor.reshape(b, x, flat(x))) for x in operands]
    outputs = [tensor.empty(b, (count, *reversed(flat(x)[1:])), x.type.element) for x in op.results]
    longest = max(likely(size) for x in matrices for size in x.shape[-2:])
    largest = max(likely(math.prod(x.shape[-2:])) for x in matrices)
    with labelled(b, routine.symbol.rstrip("_")) if count != 1 else contextlib.nullcontext():
        if largest < _THREADED_ELEMENTS:
            cycles = _CYCLES_PER_CALL + largest * (_CYCLES_PER_ELEMENT + largest // longest // 4)
            outputs = independent(b, [count], cycles, outputs, lambda place, *rest: one_matrix(*place, *rest))
        else:
            outputs = loop(b, 0, count, outputs, one_matrix)
    return [tensor.reshape(b, swapped(x), old.shape) for x, old in zip(outputs, op.results, strict=True)]
