"""The named Linalg ops. Each is a `linalg.generic` whose maps and body follow from its name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell.dialects import linalg
from stepwell.dialects.arith import convert
from stepwell.dialects.constraints import check_same_element, types_of
from stepwell.dialects.linalg import STRUCTURES, Maps, Structure
from stepwell.ir import AffineMap, Block, Builder, Dense, DialectAttribute, Operation, TensorType, Value, affine, kinds
from stepwell.ir.definition import AttributeKind, Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i1, i64

Attributes = Mapping[str, Any]

# A row is "loops: operand operand ... output", with one letter for each loop, and `-` for a scalar.
CONTRACTIONS = {
    "dot": "k: k k -",
    "matvec": "mk: mk k m",
    "vecmat": "nk: k kn n",
    "matmul": "mnk: mk kn mn",
    "matmul_transpose_a": "mnk: km kn mn",
    "matmul_transpose_b": "mnk: mk nk mn",
    "batch_matvec": "bmk: bmk bk bm",
    "batch_vecmat": "bnk: bk bkn bn",
    "batch_matmul": "bmnk: bmk bkn bmn",
    "batch_matmul_transpose_a": "bmnk: bkm bkn bmn",
    "batch_matmul_transpose_b": "bmnk: bmk bnk bmn",
    "batch_reduce_matmul": "bmnk: bmk bkn mn",
    "mmt4d": "mnkxyz: mkxz nkyz mnxy",
    "batch_mmt4d": "bmnkxyz: bmkxz bnkyz bmnxy",
    "quantized_matmul": "mnk: mk kn - - mn",
    "quantized_batch_matmul": "bmnk: bmk bkn - - bmn",
}
# D, H and W run over the window. In the first operand, d, h and w stand for d * stride + D * dilation, and so on.
CONVOLUTIONS = {
    "conv_1d": "wW: w W w",
    "conv_2d": "hwHW: hw HW hw",
    "conv_3d": "dhwDHW: dhw DHW dhw",
    "conv_1d_nwc_wcf": "nwfWc: nwc Wcf nwf",
    "conv_1d_ncw_fcw": "nfwcW: ncw fcW nfw",
    "conv_2d_nhwc_hwcf": "nhwfHWc: nhwc HWcf nhwf",
    "conv_2d_nhwc_fhwc": "nhwfHWc: nhwc fHWc nhwf",
    "conv_2d_nchw_fchw": "nfhwcHW: nchw fcHW nfhw",
    "conv_2d_ngchw_fgchw": "ngfhwcHW: ngchw fgcHW ngfhw",
    "conv_2d_ngchw_gfchw": "ngfhwcHW: ngchw gfcHW ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgfHWc: nhwgc gfHWc nhwgf",
    "conv_3d_ndhwc_dhwcf": "ndhwfDHWc: ndhwc DHWcf ndhwf",
    "conv_3d_ncdhw_fcdhw": "nfdhwcDHW: ncdhw fcDHW nfdhw",
    "depthwise_conv_1d_nwc_wc": "nwcW: nwc Wc nwc",
    "depthwise_conv_1d_ncw_cw": "nwcW: ncw cW ncw",
    "depthwise_conv_1d_nwc_wcm": "nwcmW: nwc Wcm nwcm",
    "depthwise_conv_2d_nhwc_hwc": "nhwcHW: nhwc HWc nhwc",
    "depthwise_conv_2d_nchw_chw": "nhwcHW: nchw cHW nchw",
    "depthwise_conv_2d_nhwc_hwcm": "nhwcmHW: nhwc HWcm nhwcm",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwDHWc: ndhwc DHWc ndhwc",
    "depthwise_conv_3d_ncdhw_cdhw": "ndhwDHWc: ncdhw cDHW ncdhw",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwmDHWc: ndhwc DHWcm ndhwcm",
}
_WITH_ZERO_POINTS = (
    "conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc"
    " conv_3d_ndhwc_dhwcf depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm"
)
_POOLING_LAYOUTS = {
    "nwc": ("nwcW: nwc W nwc", "sum max min max_unsigned min_unsigned"),
    "ncw": ("ncwW: ncw W ncw", "sum max"),
    "nhwc": ("nhwcHW: nhwc HW nhwc", "sum max min max_unsigned min_unsigned"),
    "nchw": ("nchwHW: nchw HW nchw", "sum max"),
    "ndhwc": ("ndhwcDHW: ndhwc DHW ndhwc", "sum max min"),
}
POOLINGS = {
    f"pooling_{layout}_{function}": row
    for layout, (row, functions) in _POOLING_LAYOUTS.items()
    for function in functions.split()
}
# The scalar op of each function, for floats, integers, i1 and complex numbers.
BINARY_FUNCTIONS = {
    "add": ("arith.addf", "arith.addi", "arith.ori", "complex.add"),
    "sub": ("arith.subf", "arith.subi", "arith.subi", "complex.sub"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi", "complex.mul"),
    "div": ("arith.divf", "arith.divsi", "arith.divsi", "complex.div"),
    "div_unsigned": ("arith.divui",) * 4,
    "max_signed": ("arith.maximumf", *("arith.maxsi",) * 3),
    "min_signed": ("arith.minimumf", *("arith.minsi",) * 3),
    "max_unsigned": ("arith.maximumf", *("arith.maxui",) * 3),
    "min_unsigned": ("arith.minimumf", *("arith.minui",) * 3),
    "powf": ("math.powf",) * 4,
}
_MATH_FUNCTIONS = "exp log ceil floor round sqrt rsqrt tanh erf sin cos tan acos acosh asin asinh atan atanh"
UNARY_FUNCTIONS = {name: f"math.{name}" for name in (*_MATH_FUNCTIONS.split(), "log10", "log1p", "log2")} | {
    "abs": "math.absf",
    "negf": "arith.negf",
}
ARITIES = (
    dict.fromkeys([*UNARY_FUNCTIONS, "reciprocal", "square"], 1) | dict.fromkeys(BINARY_FUNCTIONS, 2) | {"select": 3}
)
_SYNONYMS = {"sum": "add", "max": "max_signed", "min": "min_signed"}
_ELEMENTWISE_OPS = (
    "add sub mul div div_unsigned max min powf select exp log abs ceil floor negf reciprocal round sqrt rsqrt square"
    " tanh erf"
)


# Bodies.


def _apply(b: Builder, function: str, *arguments: Value) -> Value:
    type_ = arguments[0].type
    if function in BINARY_FUNCTIONS:
        column = 0 if type_.is_float else 3 if type_.is_complex else 2 if type_ is i1 else 1
        return b.value(BINARY_FUNCTIONS[function][column], arguments)
    if function == "square":
        return _apply(b, "mul", *arguments, *arguments)
    if function == "reciprocal":
        return _apply(b, "div", b.constant(1, type_), *arguments)
    return b.value("arith.select" if function == "select" else UNARY_FUNCTIONS[function], arguments)


def _cast(b: Builder, attributes: Attributes, value: Value, output: Value) -> Value:
    return convert(b, value, output.type, attributes.get("cast") == "cast_unsigned")


def _multiply_add(b: Builder, attributes: Attributes, *arguments: Value) -> Value:
    lhs, rhs, *zero_points, output = arguments
    factors = []
    for position, value in enumerate((lhs, rhs)):
        factor = _cast(b, attributes, value, output)
        if zero_points:
            factor = _apply(b, "sub", factor, _cast(b, attributes, zero_points[position], output))
        factors.append(factor)
    return _apply(b, "add", output, _apply(b, "mul", *factors))


def _pool(function: str, b: Builder, _: Attributes, value: Value, _window: Value, output: Value) -> Value:
    return _apply(b, function, output, convert(b, value, output.type, function.endswith("unsigned")))


def _elementwise(function: str | None, b: Builder, attributes: Attributes, *arguments: Value) -> Value:
    return _apply(b, function or attributes["kind"], *arguments[:-1])


# Maps.


@functools.lru_cache(maxsize=1024)
def maps_of_row(row: str, strides: tuple[int, ...] | None = None, dilations: tuple[int, ...] | None = None) -> Maps:
    loops, operands = row.split(": ")
    plain = {letter: affine.dim(position) for position, letter in enumerate(loops)}
    sliding = dict(plain)
    for axis, letter in enumerate(window_letters(row)):
        stride, dilation = (1 if steps is None else steps[axis] for steps in (strides, dilations))
        sliding[letter.lower()] = plain[letter.lower()] * stride + plain[letter] * dilation
    return tuple(
        AffineMap(len(loops), tuple((plain if number else sliding)[letter] for letter in letters.strip("-")))
        for number, letters in enumerate(operands.split())
    )


def window_letters(row: str) -> list[str]:
    return [letter for letter in "DHW" if letter in row]


def identity_maps(op: Operation) -> Maps:
    return (AffineMap.identity(op.operands[-1].type.rank),) * len(op.operands)


def _fill_maps(op: Operation) -> Maps:
    rank = op.operands[-1].type.rank
    return AffineMap(rank, ()), AffineMap.identity(rank)


def without(rank: int, dimensions: Sequence[int]) -> AffineMap:
    return AffineMap.select(rank, (axis for axis in range(rank) if axis not in dimensions))


def _transpose_maps(op: Operation) -> Maps:
    permutation = op["permutation"]
    rank = len(permutation)
    return AffineMap.select(rank, map(permutation.index, range(rank))), AffineMap.identity(rank)


def _broadcast_maps(op: Operation) -> Maps:
    rank = op.operands[1].type.rank
    return without(rank, op["dimensions"]), AffineMap.identity(rank)


# Syntax.


def _parse_maps(p: Parser, state: ParseState, name: str) -> None:
    if p.accept(name):
        p.expect("=")
        p.named_attribute(state, name)


def _print_maps(p: Printer, op: Operation, name: str) -> None:
    maps = op.attributes.get(name)
    if maps is not None and (op.name == "linalg.contract" or maps != STRUCTURES[op.name].maps(op)):
        p.write(f" {name} = {p.attribute(maps)}")


def _parse_kind(p: Parser, state: ParseState, name: str) -> None:
    if p.accept(name):
        p.expect("=", "#linalg.elementwise_kind")
    p.expect("<")
    state.attributes[name] = p.one_of(list(ARITIES))
    p.expect(">")


def _parse_implied_body(arity: int | None, p: Parser, state: ParseState) -> None:
    operands, location = state.all_operands(), p.location()
    count = (ARITIES[state.attributes["kind"]] if arity is None else arity) + 1
    if len(operands) != count:
        raise p.error(f"'{state.definition.name}' expects {count} operands, found {len(operands)}")
    if not all(linalg.scalar_type(value.type).width for value in operands):
        raise p.error(f"'{state.definition.name}' expects numbers, or tensors or memrefs of them")
    b = Builder(Block(), None, location)
    state.regions.append(linalg.implied_body(b, state.definition.name, operands, state.attributes))


# Declarations.


def _define(
    name: str,
    arity: int | None,
    structure: Structure,
    attributes: dict[str, AttributeKind],
    check: Callable[[Operation], None] | None = None,
    *,
    operands: str = "inputs* outputs*",
    syntax: str = "attr-dict&operands()&results()",
    result_name: str | None = None,
) -> None:
    """Declare an op of `arity` inputs and one output, whose custom syntax leaves out its body."""

    def verify(op: Operation) -> None:
        count = ARITIES[op["kind"]] if arity is None else arity
        if len(linalg.inputs(op)) != count or len(linalg.outputs(op)) != 1:
            raise op.error(f"expects {count} inputs and one output")
        if check is not None:
            check(op)
        linalg.verify_structured(op)

    STRUCTURES[f"linalg.{name}"] = structure
    define(
        f"linalg.{name}",
        operands,
        "result_tensors*",
        regions="region",
        traits="structured",
        attributes=attributes,
        syntax=f"{syntax}&body()",
        directives=linalg.DIRECTIVES
        | {
            "maps": Directive(_parse_maps, _print_maps),
            "kind": Directive(_parse_kind, lambda p, op, name: p.write(f"<{op[name]}>")),
            "body": Directive(functools.partial(_parse_implied_body, arity), lambda p, op: None),
        },
        infer=linalg.result_types,
        verify=verify,
        result_name=result_name,
    )


def _enumeration(name: str, cases: str) -> AttributeKind:
    return kinds.enumeration(cases, lambda word: DialectAttribute(f"linalg.{name}", word))


_CAST = {"cast": _enumeration("type_fn", "cast_signed cast_unsigned").optional("cast_signed")}
_OWN_MAPS = {"indexing_maps": linalg.MAPS.optional()}
_SYNTAX_WITH_MAPS = "&maps(indexing_maps) attr-dict&operands()&results()"
_STEPS = AttributeKind("a list of integers", kinds.integers, lambda v: Dense(TensorType([len(v)], i64), v)).optional()


def _check_permuted(op: Operation) -> None:
    for map_ in op["indexing_maps"] or ():
        if map_.positions is None:
            raise op.error(f"expects each map to select and permute dimensions, found {map_}")


def _define_contraction(name: str, row: str) -> None:
    structure, arity = Structure(lambda _: maps_of_row(row), _multiply_add), len(row.split()) - 2
    if name in ("matmul", "batch_matmul", "batch_reduce_matmul"):
        _define(name, arity, structure, _CAST | _OWN_MAPS, _check_permuted, syntax=_SYNTAX_WITH_MAPS)
    else:
        _define(name, arity, structure, _CAST if "transpose" in name else {})


def _define_windowed(name: str, row: str, body: Callable[..., Value]) -> None:
    rank = len(window_letters(row))
    attributes = {} if name in ("conv_1d", "conv_2d", "conv_3d") else {"strides": _STEPS, "dilations": _STEPS}

    def check(op: Operation) -> None:
        for each in attributes:
            if op[each] is not None and (len(op[each]) != rank or min(op[each]) < 1):
                raise op.error(f"expects {rank} positive {each}, found {list(op[each])}")

    structure = Structure(lambda op: maps_of_row(row, *(op[each] for each in attributes)), body)
    _define(name, len(row.split()) - 2, structure, attributes, check)


for _name, _row in CONTRACTIONS.items():
    _define_contraction(_name, _row)
for _name, _row in CONVOLUTIONS.items():
    _define_windowed(_name, _row, _multiply_add)
for _name in _WITH_ZERO_POINTS.split():
    _define_windowed(f"{_name}_q", " - - ".join(CONVOLUTIONS[_name].rsplit(" ", 1)), _multiply_add)
for _name, _row in POOLINGS.items():
    _function = _name.split("_", 2)[2]
    _define_windowed(_name, _row, functools.partial(_pool, _SYNONYMS.get(_function, _function)))
for _name in _ELEMENTWISE_OPS.split():
    _function = _SYNONYMS.get(_name, _name)
    _define(_name, ARITIES[_function], Structure(identity_maps, functools.partial(_elementwise, _function)), {})


def _check_permutation(op: Operation) -> None:
    rank = op.operands[0].type.rank
    if sorted(op["permutation"]) != list(range(rank)):
        raise op.error(f"expects a permutation of {rank} dimensions, found {list(op['permutation'])}")
    check_same_element(op, *types_of(op.operands))


def check_dimensions(op: Operation, of: Value) -> None:
    dimensions = op["dimensions"]
    if len(set(dimensions) & set(range(of.type.rank))) != len(dimensions):
        raise op.error(f"expects distinct dimensions of {of.type}, found {list(dimensions)}")


def _first(_b: Builder, _attributes: Attributes, value: Value, _output: Value) -> Value:
    return value


_define("fill", 1, Structure(_fill_maps, _cast), {})
_define("copy", 1, Structure(identity_maps, _cast), _CAST)
_define(
    "contract",
    2,
    Structure(lambda op: op["indexing_maps"], _multiply_add),
    _CAST | {"indexing_maps": linalg.MAPS},
    _check_permuted,
    syntax=_SYNTAX_WITH_MAPS,
)
_define(
    "elementwise",
    None,
    Structure(identity_maps, functools.partial(_elementwise, None)),
    {"kind": _enumeration("elementwise_kind", " ".join(ARITIES))} | _OWN_MAPS,
    syntax=f"&kind(kind) {_SYNTAX_WITH_MAPS}",
)
_define(
    "transpose",
    1,
    Structure(_transpose_maps, _first),
    {"permutation": kinds.I64_ARRAY},
    _check_permutation,
    operands="input init",
    syntax="&operands() permutation = $permutation attr-dict",
    result_name="transposed",
)
_define(
    "broadcast",
    1,
    Structure(_broadcast_maps, _first),
    {"dimensions": kinds.I64_ARRAY},
    lambda op: check_dimensions(op, op.operands[1]),
    operands="input init",
    syntax="&operands() dimensions = $dimensions attr-dict",
    result_name="broadcasted",
)
