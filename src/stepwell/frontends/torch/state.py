"""Keeps the buffers that an exported program changes in mutable globals, which last from one call to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import func
from stepwell.frontends.sources import Text
from stepwell.ir import Builder, Dense, SymbolRef, parse, symbols, to_text


def with_state(source: Text, buffers: Mapping[str, NDArray[Any]]) -> Text:
    """`main` takes the buffers as its last arguments, and returns their new values first. It then does neither."""
    if not buffers:
        return source
    module = parse(source.text, source.name)
    main = symbols(module)["main"]
    body, count = main.body, len(buffers)
    end = body.terminator
    for (name, array), old, new in zip(buffers.items(), body.arguments[-count:], end.operands, strict=False):
        data = np.array(array, order="C").view(old.type.dtype)
        is_zero = data.size and not data.reshape(-1).view(np.uint8).any()  # As a cache is, which may be large.
        start = Dense(old.type, 0 if is_zero else data)
        attributes: dict[str, Any] = {"sym_visibility": "private", "type": old.type, "is_mutable": True, "value": start}
        Builder.before(main).op("ml_program.global", sym_name=f"buffer.{name}", **attributes)
        symbol: dict[str, Any] = {"global": SymbolRef(f"buffer.{name}")}
        Builder.before(end).op("ml_program.global_store", [new], **symbol)
        old.replace_uses(Builder.before(body.ops[0]).value("ml_program.global_load", (), old.type, **symbol))
    body.arguments = body.arguments[:-count]
    end.set_operands(end.operands[count:])
    func.set_signature(main, [result.type for result in end.operands])
    return Text(source.name, to_text(module))
