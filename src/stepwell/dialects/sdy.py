"""Shardy: meshes of devices, how tensors are split over them, and regions written for one device's part."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from stepwell.dialects.constraints import shapes_agree, types_of
from stepwell.dialects.declarations import operand_types, verifies, with_attributes, with_directives, with_syntax
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.constraints import require
from stepwell.dialects.stablehlo.declare import declare
from stepwell.dialects.stablehlo.meshes import Mesh, resolve
from stepwell.ir import DYNAMIC, DialectAttribute, Operation, TensorType, Type, kinds
from stepwell.ir.definition import AttributeKind, Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer

SHARDING = "sdy.sharding"
"""On an argument, a result or an op: how it is split."""

_NAME = re.compile(r'"([^"]*)"')
_SHARDING = re.compile(r'(?:@("[^"]*"|[\w$.]+)|mesh<([^>]*)>)\s*,\s*\[([^\]]*)\](.*)', re.DOTALL)
_DIMENSION = re.compile(r"\{([^}]*)\}")
_EACH_SHARDING = re.compile(r"<((?:mesh<[^>]*>)?[^<>]*)>")


@dataclass(frozen=True)
class Sharding:
    """For each axis of a tensor, the mesh axes that split it, outermost first."""

    text: str
    mesh: str | Mesh
    axes: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        return f"<{self.text}>"

    @property
    def is_plain(self) -> bool:
        """Whether it uses whole mesh axes only, and has no unreduced axes."""
        return ":(" not in self.text and "unreduced" not in self.text


def _sharding(text: str) -> Sharding:
    found = _SHARDING.fullmatch(text.strip())
    if found is None:
        raise ValueError(text)
    axes = tuple(tuple(_NAME.findall(each)) for each in _DIMENSION.findall(found[3]))
    return Sharding(text.strip(), found[1].strip('"') if found[1] else Mesh.parse(found[2]), axes)


def _body(value: Any) -> str:
    return str(kinds.instance_of(str)(kinds.instance_of(DialectAttribute)(value).body))


def _parse_sharding(p: Parser) -> Sharding:
    start = p.position
    try:
        return _sharding(p.bracketed_text())
    except ValueError:
        raise p.error('expected a sharding such as <@mesh, [{"x"}, {}]>', start) from None


def _show_shardings(shardings: tuple[Sharding, ...]) -> str:
    return f"[{', '.join(map(str, shardings))}]"


def _show_names(names: tuple[str, ...]) -> str:
    return "{" + ", ".join(f'"{name}"' for name in names) + "}"


MESH = AttributeKind(
    "a #sdy.mesh<...>",
    lambda value: Mesh.parse(_body(value)),
    lambda mesh: DialectAttribute("sdy.mesh", str(mesh)),
    lambda p: Mesh.parse(p.bracketed_text()),
    lambda mesh: f"<{mesh}>",
)
ONE_SHARDING = AttributeKind(
    "a #sdy.sharding<...>",
    lambda value: _sharding(_body(value)),
    lambda sharding: DialectAttribute("sdy.sharding", sharding.text),
    _parse_sharding,
    str,
)
_SHARDINGS = AttributeKind(
    "a #sdy.sharding_per_value<...>",
    lambda value: tuple(map(_sharding, _EACH_SHARDING.findall(_body(value)))),
    lambda shardings: DialectAttribute("sdy.sharding_per_value", _show_shardings(shardings)),
    lambda p: tuple(p.list_of(lambda: _parse_sharding(p))),
    _show_shardings,
)
_MANUAL_AXES = AttributeKind(
    "a #sdy<manual_axes{...}>",
    lambda value: tuple(_NAME.findall(_body(value))),
    lambda names: DialectAttribute("sdy", f"manual_axes{_show_names(names)}"),
    lambda p: tuple(p.list_of(p.string, "{}")),
    _show_names,
)


def mesh_of(op: Operation, sharding: Sharding) -> Mesh:
    """The mesh of a sharding that appears on `op`. It has every axis that the sharding names."""
    mesh = resolve(op, sharding.mesh)
    for name in (name for names in sharding.axes for name in names):
        require(op, "", name in dict(mesh.axes), f"axes of the mesh {mesh}", f'"{name}"')
    return mesh


def local_type(op: Operation, type_: Type, sharding: Sharding, over: tuple[str, ...] | None = None) -> Type:
    """One device's part of a tensor that is split over all mesh axes or, if given, only those `over`."""
    if not isinstance(type_, TensorType):
        return type_
    sizes = dict(mesh_of(op, sharding).axes)
    expect.length(op, "", f"the sharding of {type_}", sharding.axes, type_.rank)
    shape = []
    for size, names in zip(type_.shape, sharding.axes, strict=True):
        parts = math.prod(sizes[name] for name in names if over is None or name in over)
        require(op, "", size == DYNAMIC or size % parts == 0, f"a size that divides into {parts} shards", type_)
        shape.append(size if size == DYNAMIC else size // parts)
    return type_.with_shape(shape)


def _parse_body(p: Parser, state: ParseState) -> None:
    p.region(state, p.list_of(p.argument, "()"))


def _print_body(p: Printer, op: Operation) -> None:
    p.write(f"({p.arguments(op.body.arguments)}) ")
    p.region(op.regions[0], arguments=False)


_BODY = {"body": Directive(_parse_body, _print_body)}


@verifies("sdy.mesh")
@with_attributes(sym_name=kinds.NAME, mesh=MESH)
@with_syntax("$sym_name = $mesh attr-dict")
def _verify_mesh(op: Operation) -> None:
    op["mesh"].verify(op)


define("sdy.return", "results*", traits="terminator", syntax="attr-dict $operands {?: type($operands)?}")


@verifies("sdy.manual_computation", "tensors*", "results*", regions="body", traits="pure")
@with_attributes(in_shardings=_SHARDINGS, out_shardings=_SHARDINGS, manual_axes=_MANUAL_AXES)
@with_syntax(
    "~($tensors) in_shardings=$in_shardings out_shardings=$out_shardings manual_axes=$manual_axes &body()"
    " attr-dict : signature"
)
@with_directives(**_BODY)
def _verify_manual_computation(op: Operation) -> None:
    _verify_body(op)
    for name, outer, inner in (
        ("in_shardings", op.operands, op.body.arguments),
        ("out_shardings", op.results, op.body.terminator.operands),
    ):
        expect.length(op, "", name, op[name], len(outer))
        for sharding, whole, part in zip(op[name], types_of(outer), types_of(inner), strict=True):
            expected = local_type(op, whole, sharding, op["manual_axes"])
            fits = shapes_agree(expected.shape, part.shape) and expected.element is part.element
            require(op, "", fits, f"{expected} as a device's part of {whole}", part)


@verifies("sdy.named_computation", "operands*", "results*", regions="body", traits="pure")
@with_attributes(name=kinds.STRING, in_shardings=_SHARDINGS.optional(), out_shardings=_SHARDINGS.optional())
@with_syntax(
    "~<$name>($operands) {?in_shardings=$in_shardings?} {?out_shardings=$out_shardings?} &body() attr-dict : signature"
)
@with_directives(**_BODY)
def _verify_body(op: Operation) -> None:
    if len(op.regions[0].blocks) != 1 or op.body.terminator.name != "sdy.return":
        raise op.error("expects one block that ends in 'sdy.return'")
    expect.length(op, "", "the region's arguments", op.body.arguments, len(op.operands))
    expect.length(op, "", "what the region returns", op.body.terminator.operands, len(op.results))


for _name in ("sharding_constraint", "reshard"):
    declare(
        f"sdy.{_name}",
        "input",
        attributes={"sharding": ONE_SHARDING},
        infer=operand_types,
        syntax="$input $sharding attr-dict : &same_type()",
    )
declare(
    "sdy.sharding_group",
    "input",
    "",
    attributes={"group_id": kinds.I64},
    syntax="$input group_id=$group_id attr-dict : type($input)",
)
