"""Decides what `vscale` is: the running CPU's own, or 1."""

from __future__ import annotations

import logging
import math

from stepwell.dialects import vector
from stepwell.dialects.vector_reduce import iteration_space
from stepwell.errors import CompileError
from stepwell.ir import Builder, Context, Dense, Operation, Type, Value, VectorType, register_pass
from stepwell.ir.types import FunctionType
from stepwell.passes.scalable.rows import grid_shape, row_type, scalable_axis
from stepwell.passes.scalable.split import only_passes_on, rule_for
from stepwell.passes.vector.lower import defined_by

_ROW_SIZES = (2, 4, 8, 16, 32, 64, 128, 256)
"""LLVM splits a row among registers or leaves gaps between its lanes, but cannot pad it."""
_MOST_ROWS = 4096
_NEED_KNOWN_SIZES = ("memref.alloc", "memref.alloca", "tensor.empty", "tensor.splat", "tensor.generate", "scf.forall")
_log = logging.getLogger("stepwell")


def _unfit(type_: Type) -> str | None:
    if sum(scalable for _, scalable in vector.dimensions(type_)) > 1:
        return f"{type_} has more than one scalable dimension"
    if row_type(type_).size not in _ROW_SIZES:
        return f"the scalable size of {type_} is no power of two from 2 to {_ROW_SIZES[-1]}"
    if type_.element.width not in (1, 8, 16, 32, 64):
        return f"SVE has no elements of {type_.element.width} bits"
    return f"{type_} has more than {_MOST_ROWS} rows" if math.prod(grid_shape(type_)) > _MOST_ROWS else None


def _keeps_rows(op: Operation) -> bool:
    if op.name == "vector.bitcast":
        return scalable_axis(op.result.type) == op.result.type.rank - 1
    if op.name == "vector.shape_cast":
        source, result = op.operands[0].type, op.result.type
        before = [math.prod(type_.shape[: scalable_axis(type_)]) for type_ in (source, result)]
        return row_type(source) is row_type(result) and before[0] == before[1]
    is_wide_product = op.name.endswith("i_extended") and "mul" in op.name and op.result.type.element.width > 32
    return not is_wide_product


def _sizes_a_buffer(vscale: Value) -> bool:
    pending, seen = [vscale], set[Operation]()
    while pending:
        for user in pending.pop().uses.keys() - seen:
            if user.name in _NEED_KNOWN_SIZES:
                return True
            seen.add(user)
            pending += [result for result in user.results if not result.type.rank]
    return False


def _obstacle(op: Operation) -> str | None:
    """Why the op cannot have a vector length that is unknown until it runs."""
    if op.name == "vector.vscale":
        return "a buffer or a number of tasks depends on it" if _sizes_a_buffer(op.result) else None
    if op.name == "func.func":
        types = [*op["function_type"].inputs, *op["function_type"].results]
        return "takes or returns a scalable vector" if any(map(vector.is_scalable, types)) else None
    if not vector.touches_scalable(op):
        return None
    types = [x.type for x in (*op.operands, *op.results) if vector.is_scalable(x.type)]
    types += [vector.vector_of(iteration_space(op), op.result.type.element)] if op.name == "vector.contract" else []
    if reason := next(filter(None, map(_unfit, types)), None):
        return reason
    if any(len(region.blocks) > 1 for outer in op.ancestors() for region in outer.regions):
        return "is in a region of several blocks"
    if only_passes_on(op) or op.name in ("vector.mask", "vector.yield") or (rule_for(op) and _keeps_rows(op)):
        return None
    return "has no form for rows of unknown length"


def _fixed(type_: Type) -> Type:
    return VectorType(type_.shape, type_.element) if vector.is_scalable(type_) else type_


def _fixed_part(op: Operation) -> Value:
    b, whole = Builder.before(op), op.operands[-1]
    part = op.result if op.name == "vector.scalable.extract" else op.operands[0]
    if op["pos"] + part.type.size > whole.type.size:
        raise op.error(f"reaches past the {whole.type.size} lanes that there are when vscale is 1", CompileError)
    if part is op.result:
        return vector.extract_slice(b, whole, [op["pos"]], part.shape)
    return vector.insert_slice(b, part, whole, [op["pos"]])


def _take_vscale_as_one(ops: list[Operation]) -> None:
    for op in ops:
        for value in defined_by(op):
            value.type = _fixed(value.type)
    for op in ops:
        if op.name == "vector.vscale":
            op.replace([Builder.before(op).constant(1)])
        elif op.name.startswith("vector.scalable."):
            op.replace([_fixed_part(op)])
        elif op.name == "arith.constant" and isinstance(op["value"], Dense) and op["value"].type is not op.result.type:
            op.attributes["value"] = Dense(op.result.type, op["value"].data)
        elif op.name == "func.func":
            sides = op["function_type"].inputs, op["function_type"].results
            op.attributes["function_type"] = FunctionType(*(tuple(map(_fixed, side)) for side in sides))


@register_pass("vector-choose-vscale")
def vector_choose_vscale(module: Operation, context: Context) -> None:
    """Make scalable vectors fixed, with a `vscale` of 1, unless the target has SVE and all their ops compile for it.

    %n = vector.vscale                                   %n = arith.constant 1 : index
    %v = vector.step : vector<[4]xindex>        =>       %v = vector.step : vector<4xindex>
    """
    if not module.walk("vector.vscale") and not any(map(vector.is_scalable, module.types())):
        return
    ops = module.walk()
    if context.target.has_scalable_vectors:
        op, reason = next(((op, reason) for op in ops if (reason := _obstacle(op))), (module, None))
        if reason is None:
            return
        context.remark("vector-choose-vscale", op, reason)
        _log.info("%s: vscale is taken as 1, for '%s': %s", op.location, op.name, reason)
    _take_vscale_as_one(ops)
