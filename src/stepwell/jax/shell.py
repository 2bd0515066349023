"""The shell: the program that XLA compiles in place of one that stepwell has taken.

It has the name, the signature and the attributes of the original, so JAX finds the shardings, layouts and donations
that it expects. Its body is one custom call:

    func.func public @main(%arg0: tensor<8xf32> {tf.aliasing_output = 0}) -> tensor<8xf32> {
      %call = stablehlo.custom_call @stepwell(%arg0) {backend_config = {ticket = ...}, output_operand_aliases = ...}
      return %call
    }
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from stepwell import abi

TARGET = "stepwell"

_TOKEN = "!stablehlo.token"
_PACKED = re.compile(r"(tensor<(?:\d+x)*)(?:u?i|f)([24])(?:E\w+)?>")
"""A tensor of which XLA packs several elements into a byte. stepwell gives each a byte, with its bits at the bottom."""


def shell_of(module: Any, entry: abi.Entry, ticket: Sequence[int]) -> Any:
    """A module of jaxlib's, in the same context as `module`."""
    ops = [op.operation for op in module.body.operations]
    main = next(op for op in ops if op.name == "func.func" and op.attributes["sym_name"].value == "main")
    signature = main.attributes["function_type"].value
    inputs, results = [str(x) for x in signature.inputs], [str(x) for x in signature.results]
    arguments = ", ".join(f"%arg{i}: {type_}" for i, type_ in enumerate(inputs))
    lines = [
        '"builtin.module"() ({',
        *(op.get_asm(use_local_scope=True) for op in ops if op.name == "sdy.mesh"),
        f'"func.func"() ({{ ^entry({arguments}):',
        *_body(inputs, results, entry, ticket),
        f"}}) {_attributes(main)} : () -> ()",
        f"}}) {_attributes(module.operation)} : () -> ()",
    ]
    return type(module).parse("\n".join(lines), module.context)


def _attributes(op: Any) -> str:
    named = (op.attributes[i] for i in range(len(op.attributes)))
    return "{" + ", ".join(f'"{each.name}" = {each.attr}' for each in named) + "}"


def _body(inputs: Sequence[str], results: Sequence[str], entry: abi.Entry, ticket: Sequence[int]) -> list[str]:
    lines: list[str] = []

    def emit(op: str, operand: str, operand_type: str, type_: str) -> str:
        name = f"%{len(lines)}"
        lines.append(f'{name} = "stablehlo.{op}"({operand}) : ({operand_type}) -> {type_}')
        return name

    def unpack(value: str, type_: str) -> str:
        if not _PACKED.match(type_):
            return value
        bits = _as_bits(type_)
        return emit("convert", emit("bitcast_convert", value, type_, bits), bits, _as_bytes(type_))

    def pack(value: str, type_: str) -> str:
        if not _PACKED.match(type_):
            return value
        bits = _as_bits(type_)
        return emit("bitcast_convert", emit("convert", value, _as_bytes(type_), bits), bits, type_)

    tokens = [f"%arg{i}" for i, type_ in enumerate(inputs) if type_ == _TOKEN]

    def new_token() -> str:
        """No result is ready before the whole executable has run, so a token need not pass through the call.

        XLA cannot return one token twice. Each follows those before it, so that no two are merged.
        """
        tokens.append(emit("after_all", ", ".join(tokens), ", ".join([_TOKEN] * len(tokens)), _TOKEN))
        return tokens[-1]

    operands = [unpack(f"%arg{i}", type_) for i, type_ in enumerate(inputs) if type_ != _TOKEN]
    taken, given = ([_as_bytes(type_) for type_ in types if type_ != _TOKEN] for types in (inputs, results))
    lines.append(
        f"{f'%call:{len(given)} = ' if given else ''}stablehlo.custom_call @{TARGET}({', '.join(operands)}) "
        f"{_call_attributes(entry, ticket)} : ({', '.join(taken)}) -> ({', '.join(given)})"
    )
    values = (f"%call#{i}" for i in range(len(given)))
    returned = [new_token() if type_ == _TOKEN else pack(next(values), type_) for type_ in results]
    return [*lines, f'"func.return"({", ".join(returned)}) : ({", ".join(results)}) -> ()']


def _as_bits(type_: str) -> str:
    return _PACKED.sub(r"\1ui\2>", type_)


def _as_bytes(type_: str) -> str:
    return _PACKED.sub(r"\1ui8>", type_)


def _call_attributes(entry: abi.Entry, ticket: Sequence[int]) -> str:
    aliases = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = [{x.donated_to if len(entry.results) > 1 else ''}], "
        f"operand_index = {i}, operand_tuple_indices = []>"
        for i, x in enumerate(entry.arguments)
        if x.donated_to is not None
    )
    return (
        f"{{api_version = 4 : i32, backend_config = {{ticket = array<i64: {', '.join(map(str, ticket))}>}}, "
        f"has_side_effect = true, output_operand_aliases = [{aliases}], "
        f"operand_layouts = [{_row_major(entry.arguments)}], result_layouts = [{_row_major(entry.results)}]}}"
    )


def _row_major(buffers: Sequence[abi.Buffer]) -> str:
    orders = (list(reversed(range(len(buffer.shape)))) for buffer in buffers)
    return ", ".join(f"dense<{order or ''}> : tensor<{len(order)}xindex>" for order in orders)
