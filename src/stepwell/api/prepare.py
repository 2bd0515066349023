"""From text to the module that the pipeline wants: verified, with its weights bound and its shapes static."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stepwell import abi, ir
from stepwell.api import names
from stepwell.dialects import func
from stepwell.dialects.stepwell import ENCODING, RESULT
from stepwell.dtypes import dtype_named
from stepwell.errors import ArgumentError, CompileError, Location, Origin
from stepwell.frontends import exported, limits
from stepwell.frontends.sources import Source, Text
from stepwell.ir import Builder, Dense, Operation, TensorType, Type, Value, types
from stepwell.runtime import arrays

if TYPE_CHECKING:
    from stepwell.api.recipe import Shapes, Variants
    from stepwell.frontends.onnx.model import Model

_SSA_NAME = re.compile(r"%(?!(?:arg)?[0-9]+\b)([\w$.\-]+)")


@dataclasses.dataclass
class Prepared:
    module: Operation
    names: dict[str, str]
    """For each public function of `module`, the name that callers know it by. Variants of a function share one."""
    dynamic: dict[str, tuple[abi.Buffer, ...]]
    """The arguments of the functions that have dynamic shapes."""
    arguments: dict[str, tuple[abi.Buffer, ...]]
    """The arguments of every function, under the name that callers know it by."""

    def rename(self, entries: Iterable[abi.Entry]) -> tuple[abi.Entry, ...]:
        """The entries with the names that callers know them and their arguments by."""
        renamed = []
        for entry in entries:
            name = self.names[entry.name]
            pairs = zip(entry.arguments, self.arguments[name], strict=True)
            arguments = tuple(dataclasses.replace(built, name=written.name) for built, written in pairs)
            renamed.append(dataclasses.replace(entry, name=name, arguments=arguments))
        return tuple(renamed)


def parse(source: Source) -> Operation:
    """A verified module whose `main` has the arguments that its author wrote. For ONNX, `define` gives it a body."""
    if not isinstance(source, Text):
        from stepwell.frontends.onnx import program

        return program.declare(source)
    module = ir.parse(source.text, source.name)
    limits.check_types(module)
    ir.verify(module)
    table = ir.symbols(module)
    # JAX leaves its comparators public, but they are no entry points.
    for call in module.walk("stablehlo.custom_call"):
        for name in set(call["called_computations"] or ()) & table.keys():
            table[name].attributes["sym_visibility"] = "private"
    if source.leading:
        pairs = zip(source.leading, table["main"].body.arguments, strict=False)
        _bind(table["main"], dict(enumerate(np.asarray(array, value.type.dtype) for array, value in pairs)), {})
    if source.unused:
        _restore_unused(table["main"], source)
    exported.restore_names(table, source)
    return module


def public_functions(module: Operation) -> dict[str, Operation]:
    found = {function["sym_name"]: function for function in func.functions(module) if func.is_public(function)}
    if not found:
        raise CompileError("the program has no public function", module.location)
    return found


def signature(function: Operation, vscale: int = 1) -> tuple[abi.Buffer, ...]:
    """The arguments as callers see them: the members of a tuple one by one, and no tokens."""
    pairs = zip(function.body.arguments, func.argument_attributes(function), strict=True)
    seen = [(each.get(ENCODING, value.type), _name(value)) for value, each in pairs if RESULT not in each]
    return tuple(
        abi.Buffer(_shape(leaf, vscale), leaf.element.text, leaf.dtype.name, name)
        for type_, name in seen
        for leaf in _leaves(type_)
    )


def _shape(type_: Type, vscale: int) -> tuple[int, ...]:
    return type_.lanes(vscale) if isinstance(type_, types.VectorType) else type_.shape


def _leaves(type_: Type) -> list[Type]:
    if isinstance(type_, types.TupleType):
        return [leaf for member in type_.members for leaf in _leaves(member)]
    return [] if type_ is types.token else [type_]


def _name(argument: Value) -> str | None:
    """What `loc("...")` calls it, or else the text does, unless that is only a number."""
    if argument.location is None:
        return None
    written = _SSA_NAME.match(argument.location.source.text, argument.location.offset)
    return argument.location.name or (written[1] if written else None)


def prepare(
    source: Source,
    weights: Mapping[names.Key, Any],
    weights_file: str | None,
    variants: Variants,
    static: bool,
    spare: list[Operation],
) -> Prepared:
    prepared = Prepared(spare.pop() if spare else parse(source), {}, {}, {})
    functions = public_functions(prepared.module)
    if any(_leaves(type_) != [type_] for function in functions.values() for type_ in function["function_type"].inputs):
        from stepwell.passes.stablehlo.flatten import stablehlo_flatten

        stablehlo_flatten(prepared.module, ir.Context())  # So that positions are those that callers count.
    signatures = {name: signature(function) for name, function in functions.items()}
    keys = _match(signatures, weights, weights_file)
    if not variants and any(ir.DYNAMIC in buffer.shape for buffers in signatures.values() for buffer in buffers):
        spare.append(prepared.module.clone())
    called = {call["callee"] for call in prepared.module.walk("func.call")}
    taken = set(ir.symbols(prepared.module))
    constants: dict[tuple[Any, ...], Dense] = {}
    symbolic: list[tuple[Operation, Shapes]] = []
    for name, function in functions.items():
        bound = {i: arrays.conform(weights[key], signatures[name][i], i) for i, key in keys[name].items()}
        free = tuple(buffer for i, buffer in enumerate(signatures[name]) if i not in bound)
        prepared.arguments[name] = free
        if any(ir.DYNAMIC in buffer.shape for buffer in free):
            prepared.dynamic[name] = free
            wanted = list(variants.get(name, ()))
        else:
            wanted = [tuple(buffer.shape for buffer in free)] if static else []
        # Callers inside the module keep the function as it is, so it is changed in place only if there are none.
        in_place = len(wanted) == 1 and not (name in called and (bound or name in prepared.dynamic))
        for shapes in wanted:
            variant = function if in_place else _copy(function, taken)
            prepared.names[variant["sym_name"]] = name
            plain = tuple(shape if buffer.shape else () for shape, buffer in zip(shapes, free, strict=False))
            is_symbolic = any(ir.DYNAMIC in shape for shape in shapes) or (len(shapes) == len(free) and plain != shapes)
            if not isinstance(source, Text):
                define(source, variant, bound, shapes)
                continue
            _specialize(variant, bound, plain if is_symbolic else shapes)
            _bind(variant, bound, constants)
            symbolic += [(variant, shapes)] if is_symbolic else []
        if not wanted and not isinstance(source, Text):
            define(source, function, bound, None)
        if not in_place and name in called:
            function.attributes["sym_visibility"] = "private"
        elif not in_place:
            function.erase()
    if prepared.dynamic:
        _refuse_state(prepared.module)
        limits.check_types(prepared.module)
    if symbolic:
        from stepwell.passes.general.cse import cse
        from stepwell.passes.general.expand_shapes import shape_expand
        from stepwell.passes.general.inline import inline
        from stepwell.passes.stablehlo.symbolic import make_symbolic

        inline(prepared.module, ir.Context())
        shape_expand(prepared.module, ir.Context())
        cse(prepared.module, ir.Context())  # Exporters work out each shape anew for each op.
        for variant, shapes in symbolic:
            make_symbolic(variant, shapes)
    return prepared


def define(model: Model, function: Operation, bound: Mapping[int, NDArray[Any]], shapes: Shapes | None) -> None:
    """Import an ONNX model into its function. Without shapes, only refuse what no shapes could mend."""
    from stepwell.frontends.onnx import program

    if shapes is None:
        program.check(model, bound)
    elif any(ir.DYNAMIC in shape for shape in shapes):
        program.define_symbolic(model, function, bound, shapes)
    else:
        program.define(model, function, bound, shapes)


def _match(
    signatures: Mapping[str, tuple[abi.Buffer, ...]], weights: Mapping[names.Key, Any], weights_file: str | None
) -> dict[str, dict[int, names.Key]]:
    """A key binds its argument in every public function. A file may hold more than the program needs."""
    known = {name: [buffer.name for buffer in buffers] for name, buffers in signatures.items()}
    keys = {name: names.match(each, weights) for name, each in known.items()}
    used = {key for each in keys.values() for key in each.values()}
    longest = max(known.values(), key=len)
    if weights_file is not None and not used:
        theirs, ours = (", ".join(str(name) for name in list(each)[:3]) for each in (weights, filter(None, longest)))
        advice = (
            f"its arguments include {ours}" if ours else "its arguments have no names: print it with debug_info=True"
        )
        raise ArgumentError(f"nothing in {weights_file} ({theirs}, ...) is an argument of the program: {advice}")
    for key in weights if weights_file is None else ():
        if key not in used:
            raise names.unmatched(key, longest)
    return keys


def _copy(function: Operation, taken: set[str]) -> Operation:
    copy = Builder.before(function).clone(function)
    name = f"{function['sym_name']}.{len(taken)}"
    while name in taken:
        name += "_"
    taken.add(name)
    copy.attributes["sym_name"] = name
    return copy


def _specialize(function: Operation, bound: Mapping[int, NDArray[Any]], shapes: Shapes) -> None:
    if not all(argument.type.is_static for argument in function.body.arguments):
        from stepwell.passes.general.refiner import specialize_arguments

        free = iter(shapes)
        count = len(function.body.arguments)
        specialize_arguments(function, [bound[i].shape if i in bound else next(free) for i in range(count)])


def _bind(function: Operation, bound: Mapping[int, NDArray[Any]], constants: dict[tuple[Any, ...], Dense]) -> None:
    """Turn arguments into constants. Functions that are given the same array share one attribute."""
    if not bound:
        return
    block = function.body
    for position, array in bound.items():
        argument = block.arguments[position]
        b = Builder(block, block.first, argument.location or function.location)
        type_ = argument.type
        if isinstance(type_, ir.MemRefType):
            raise ArgumentError(f"argument {position} is a {type_}, which cannot be bound", argument.location)
        native = array if array.dtype.isnative else arrays.dense_copy(array)
        if type_.element is type_:
            argument.replace_uses(b.constant(native.item(), type_))
            continue
        key = (type_, array.dtype, array.ctypes.data, array.strides)
        data = native if native.dtype == type_.dtype else native.view(type_.dtype)
        dense = constants.setdefault(key, Dense(type_, data, resource=True))
        argument.replace_uses(b.value(_constant_op(type_), (), type_, value=dense))
    attributes = func.argument_attributes(function)
    kept = [i for i in range(len(attributes)) if i not in bound]
    block.arguments = [block.arguments[i] for i in kept]
    func.set_signature(function, arg_attrs=[attributes[i] for i in kept])


def _constant_op(type_: Type) -> str:
    return (
        "stablehlo.constant" if isinstance(type_, TensorType) and type_.element is not types.index else "arith.constant"
    )


def _restore_unused(main: Operation, source: Text) -> None:
    attributes = func.argument_attributes(main)
    for unused in source.unused:
        element = types.from_dtype(dtype_named(unused.dtype))
        if element is not None and main.location is not None:
            argument = main.body.add_argument(TensorType(unused.shape, element), unused.position)
            argument.location = Location(main.location.source, main.location.offset, Origin(unused.name))
            attributes.insert(unused.position, {})
    func.set_signature(main, arg_attrs=attributes)


def _refuse_state(module: Operation) -> None:
    """The builds for all shapes share their state, so each must have the same globals, and `rng` adds one."""
    if any(
        op.attributes.get("is_mutable") or (op.name == "memref.global" and not op["constant"]) for op in module.body
    ):
        for op in module.walk("stablehlo.rng"):
            raise op.error("cannot be used with both dynamic shapes and globals: use 'rng_bit_generator'", CompileError)
