"""`linalg.pack`, which cuts some dimensions of a tensor into tiles, and `linalg.unpack`, which undoes that.

A packed tensor has an outer dimension for each plain one, permuted by `outer_dims_perm`, and then those of a tile.
"""

from __future__ import annotations

from stepwell.dialects import views
from stepwell.dialects.constraints import check_same_element, check_types, shapes_agree
from stepwell.dialects.declarations import like_operand
from stepwell.dialects.type_sets import TENSOR
from stepwell.ir import DYNAMIC, Operation, Value, kinds
from stepwell.ir.definition import define
from stepwell.sizes import ceil_div


def plain_and_packed(op: Operation) -> tuple[Value, Value]:
    source, dest = op.operands[:2]
    return (source, dest) if op.name == "linalg.pack" else (dest, source)


def outer_order(op: Operation) -> tuple[int, ...]:
    """The plain dimension that each outer one counts along."""
    return tuple(op["outer_dims_perm"] or range(plain_and_packed(op)[0].type.rank))


def _verify_attributes(op: Operation, rank: int) -> None:
    tiled, tiles = op["inner_dims_pos"], op["static_inner_tiles"]
    if len(set(tiled) & set(range(rank))) != len(tiled):
        raise op.error(f"expects distinct dimensions below {rank} as inner_dims_pos, found {list(tiled)}")
    if sorted(outer_order(op)) != list(range(rank)):
        raise op.error(f"expects a permutation of {rank} dimensions, found {list(op['outer_dims_perm'])}")
    views.check_mixed(op, "inner_tiles", "static_inner_tiles", len(tiled))
    if any(tile is not None and tile <= 0 for tile in tiles):
        raise op.error("expects tiles of positive sizes")


def _verify(op: Operation) -> None:
    plain, packed = (value.type for value in plain_and_packed(op))
    TENSOR.check(op, plain, packed)
    check_same_element(op, plain, packed)
    check_types(op, "its result", op.results, [op.operands[1].type])
    _verify_attributes(op, plain.rank)
    must_divide = op.name == "linalg.pack" and not op.group("padding_value")
    if op.name == "linalg.pack" and not must_divide:
        check_types(op, "its padding_value", op.group("padding_value"), [plain.element])
    outer, tiles = list(plain.shape), views.shape_of(op["static_inner_tiles"])
    for axis, tile in zip(op["inner_dims_pos"], tiles, strict=True):
        if must_divide and DYNAMIC not in (outer[axis], tile) and outer[axis] % tile:
            raise op.error(f"needs a padding_value, as tiles of {tile} do not divide dimension {axis} of {plain}")
        outer[axis] = DYNAMIC if DYNAMIC in (outer[axis], tile) else ceil_div(outer[axis], tile)
    shape = (*(outer[axis] for axis in outer_order(op)), *tiles)
    if not shapes_agree(shape, packed.shape):
        raise op.error(f"expects the packed form of {plain} to be {packed.with_shape(shape)}, found {packed}")


for _name, _operand, _padding in (
    ("pack", "padding_value?", "{?padding_value($padding_value : type($padding_value))?}"),
    ("unpack", "", ""),
):
    define(
        f"linalg.{_name}",
        f"source dest {_operand} inner_tiles*",
        "result",
        traits="pure",
        attributes={
            "outer_dims_perm": kinds.I64_ARRAY.optional(()),
            "inner_dims_pos": kinds.I64_ARRAY,
            "static_inner_tiles": kinds.MIXED,
        },
        syntax=f"$source {_padding} {{?outer_dims_perm = $outer_dims_perm?}} inner_dims_pos = $inner_dims_pos"
        " inner_tiles = &mixed(inner_tiles, static_inner_tiles) into $dest attr-dict : type($source) -> type($dest)",
        directives=views.MIXED_DIRECTIVE,
        infer=like_operand(1),
        verify=_verify,
        result_name=_name,
    )
