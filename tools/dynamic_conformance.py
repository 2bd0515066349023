"""Counts how many programs with `?` sizes compile once for all sizes, and checks those against the interpreter.

python tools/dynamic_conformance.py FOLDER
"""

from __future__ import annotations

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import stepwell
from stepwell import abi
from stepwell.dtypes import dtype_named
from stepwell.runtime.symbols import value_of

_STEPS = (0, 2, 17)
"""Each symbol is tried at its least value plus each of these."""


def _calls(entry: abi.Entry) -> Iterator[list[np.ndarray]]:
    rng = np.random.default_rng(0)
    for step in _STEPS:
        values = [min(symbol.low + step + step % 2 * symbol.number, symbol.high) for symbol in entry.symbols]
        if all(value_of(size, values) >= 0 for size in entry.conditions):
            arrays = [
                rng.uniform(0.5, 4, [value_of(size, values) for size in x.shape])
                if x.value is None
                else value_of(x.value, values)
                for x in entry.arguments
            ]
            yield [np.asarray(x).astype(dtype_named(y.dtype)) for x, y in zip(arrays, entry.arguments, strict=True)]


def outcome(path: Path) -> str:
    try:
        module = stepwell.compile(path)
    except stepwell.StepwellError as error:
        print(f"{path.name}: {error}")
        return "refused"
    if not module._builds:
        return "have no dynamic argument"
    if (artifact := module._builds["main"].symbolic) is None:
        print(f"  in {path.name}")
        return "compile for each shape"
    verdict = "compile once, and were not run"
    for arrays in _calls(artifact.entries[0]):
        results = module(*arrays), stepwell.interpret(path, *arrays)
        for found, expected in zip(*(x if isinstance(x, tuple) else (x,) for x in results), strict=True):
            tolerance = 1e-4 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            tolerance *= expected.dtype.kind not in "biu"
            if found.shape != expected.shape or not np.allclose(found, expected, 0, tolerance, equal_nan=True):
                print(f"{path.name}: differs for {[x.shape for x in arrays]}")
                return "DIFFER"
        verdict = "compile once, and agree with the interpreter"
    return verdict


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("stepwell").setLevel(logging.INFO)
    counts = Counter(map(outcome, sorted(Path(sys.argv[1]).glob("*.mlir"))))
    print(*(f"{count} {what}" for what, count in counts.most_common()), sep="\n")
    sys.exit("DIFFER" in counts)
