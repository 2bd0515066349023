"""Two forms of a program whose types hold symbols: static for given sizes, and with `?` as an exporter writes it."""

import functools

from stepwell import sizes
from stepwell.dialects import func, stablehlo
from stepwell.dialects.arith import convert
from stepwell.errors import VerifyError
from stepwell.ir import DYNAMIC, Builder, Operation, SymbolRef, TensorType, to_text
from stepwell.ir.types import i64, index
from stepwell.sizes import Symbol, is_symbolic

_WINDOW = ("window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding")
SIZE_ATTRIBUTES = {
    "dynamic_slice": ("slice_sizes",),
    "gather": ("slice_sizes",),
    "pad": ("edge_padding_low", "edge_padding_high", "interior_padding"),
    "reduce_window": _WINDOW,
    "slice": ("start_indices", "limit_indices", "strides"),
    "stepwell.sizes": ("values",),
}
"""The attributes that may be symbolic, as the op has a dynamic form that takes them as operands."""


def _mapped(item, function):
    if is_symbolic(item):
        return function(item)
    return type(item)(_mapped(each, function) for each in item) if type(item) in (tuple, list) else item


def symbols_of(item):
    found = []
    _mapped(item, found.append)
    return sizes.symbols_in(found)


def _retype(module, function):
    for op in module.walk():
        arguments = [x for region in op.regions for block in region.blocks for x in block.arguments]
        for x in (*op.results, *arguments):
            x.type = x.type.with_shape(_mapped(x.shape, function)) if x.shape else x.type
    for each in func.functions(module):
        func.set_signature(each, [x.type for x in each.body.terminator.operands])


def instantiate(module, values):
    def evaluate(size):
        return sizes.evaluate(size, values.__getitem__)

    def extent(size):
        if evaluate(size) < 0:
            raise VerifyError(f"{size} is negative")
        return evaluate(size)

    module = module.clone()
    _retype(module, extent)
    for op in module.walk():
        op.attributes = {name: _mapped(value, evaluate) for name, value in op.attributes.items()}
        if op.name == "stepwell.sizes":
            op.replace([stablehlo.constant(Builder.before(op), op["values"][0], op.result.type)])
    return module


class _Sizes:
    """Computes sizes at the top of the function: as JAX does, in StableHLO, or as TensorFlow does, in indices."""

    def __init__(self, function, like_tensorflow):
        self.arguments, self.in_indices = function.body.arguments, like_tensorflow
        self.b = Builder.before(Builder(function.body, function.body.first).constant(0).owner)  # A place marker.
        self.scalar = functools.cache(self._scalar)

    def dimension(self, x, axis):
        b = self.b
        if self.in_indices:
            shape = b.value("shape.shape_of", [x], TensorType([x.type.rank], index))
            return b.value("shape.get_extent", [shape, b.constant(axis)], index)
        return _converted(b, b.value("stablehlo.get_dimension_size", [x], dimension=axis), i64)

    def _apply(self, name, x, y):
        if self.in_indices:
            return self.b.value(f"shape.{name[:3]}", [x, y], index)
        return self.b.value(f"stablehlo.{name}", [x, y])

    def _atom(self, atom):
        if isinstance(atom, Symbol):
            return next(self.dimension(x, x.shape.index(n)) for x in self.arguments if (n := sizes.of(atom)) in x.shape)
        return self._apply("divide" if atom.name == "div" else "maximum", self.scalar(atom.x), self.scalar(atom.y))

    def _scalar(self, size):
        if not is_symbolic(size):
            return self.b.constant(size) if self.in_indices else stablehlo.constant(self.b, size, TensorType((), i64))
        multiply, add = (functools.partial(self._apply, name) for name in ("multiply", "add"))
        terms = (functools.reduce(multiply, map(self._atom, atoms), self.scalar(n)) for atoms, n in size.terms.items())
        return functools.reduce(add, terms)

    def tensor(self, items):
        b, scalars = self.b, [self.scalar(size) for size in items]
        if not scalars:
            return stablehlo.constant(b, 0, TensorType([0], i64))
        if self.in_indices:
            return convert(b, b.value("tensor.from_elements", scalars, TensorType([len(items)], index)), i64)
        return _stacked(b, scalars)

    def assert_size(self, x, axis):
        b, pair = self.b, [self.dimension(x, axis), self.scalar(x.shape[axis])]
        if self.in_indices:
            b.op("shape.cstr_eq", [b.value("shape.from_extents", [each]) for each in pair])
        else:
            holds = b.value("stablehlo.compare", pair, comparison_direction="EQ")
            b.op("stablehlo.custom_call", [holds], (), call_target_name="shape_assertion", has_side_effect=True)


def _converted(b, x, element):
    return b.value("stablehlo.convert", [x], x.type.with_element(element))


def _reshaped(b, x, shape):
    return b.value("stablehlo.reshape", [x], x.type.with_shape(shape))


def _stacked(b, scalars):
    return b.value("stablehlo.concatenate", [_reshaped(b, x, [1]) for x in scalars], dimension=0)


def _dynamic_slice(op, b, s):
    x, *starts = op.operands
    room = s.tensor([n - size for n, size in zip(x.shape, op["slice_sizes"], strict=True)])
    start = _stacked(b, [_converted(b, each, i64) for each in starts])
    start = b.value("stablehlo.clamp", [s.tensor([0] * len(starts)), start, room])
    limit = b.value("stablehlo.add", [start, s.tensor(op["slice_sizes"])])
    return "real_dynamic_slice", [x, start, limit, s.tensor([1] * len(starts))], {}


def _reduce_window(op, b, s):
    module, block = op.module, op.regions[0].blocks.pop()
    results, name = block.terminator.operands, f"reducer{len(module.body.ops)}"
    block.terminator.erase()
    Builder(block).op("func.return", results)
    reducer = func.new_function(Builder(module.body), name, block, [x.type for x in results])
    reducer.attributes["sym_visibility"] = "private"
    padding = _reshaped(b, s.tensor([edge for pair in op["padding"] for edge in pair]), [len(op["padding"]), 2])
    operands = [*op.operands, *(s.tensor(op[name]) for name in _WINDOW[:-1]), padding]
    details = {"call_target_name": "stablehlo.dynamic_reduce_window", "called_computations": (SymbolRef(name),)}
    return "custom_call", operands, details


def _dynamic_form(op, b, s):
    """The name, operands and attributes of the op that takes this one's place, if one must."""
    name = op.name.removeprefix("stablehlo.")
    if name in ("broadcast_in_dim", "reshape", "iota") and symbols_of([x.shape for x in (*op.operands, op.result)]):
        return f"dynamic_{name}", [*op.operands, s.tensor(op.result.shape)], op.attributes
    if not symbols_of(list(op.attributes.values())):
        return None
    if name in ("dynamic_slice", "reduce_window"):
        return (_dynamic_slice if name == "dynamic_slice" else _reduce_window)(op, b, s)
    if name == "stepwell.sizes":
        return "convert", [_reshaped(b, s.tensor(op["values"]), [])], {}
    operands = [*op.operands, *(s.tensor(op[each]) for each in SIZE_ATTRIBUTES[name])]
    others = {key: value for key, value in op.attributes.items() if key not in SIZE_ATTRIBUTES[name]}
    return "real_dynamic_slice" if name == "slice" else f"dynamic_{name}", operands, others


def export(module: Operation, asserts, like_tensorflow):
    """Without `asserts`, the compiler must find how the arguments' sizes are related from the ops alone."""
    module = module.clone()
    ops, s = module.walk(), _Sizes(module.body.first, like_tensorflow)
    for x in s.arguments if asserts else ():
        for axis in (axis for axis, size in enumerate(x.shape) if is_symbolic(size)):
            s.assert_size(x, axis)
    for op in ops:
        if op.results and (form := _dynamic_form(op, b := Builder.before(op), s)):
            op.replace(b.op(f"stablehlo.{form[0]}", form[1], [x.type for x in op.results], **form[2]).results)
    s.b.point.erase()
    _retype(module, lambda _: DYNAMIC)
    return to_text(module)
