"""Fuzzes the reader of saved modules. Any exception but a StepwellError is a fault.

    PYTHONPATH=tests python tests/fuzz/fuzz_saved.py OUTPUT_FOLDER SECONDS

The checksum would stop nearly every change, so each input is also tried with a right one, and as a manifest in a
well-formed file. The machine code is never run: a saved module is trusted as a program is.
"""

import contextlib
import struct
import sys
from pathlib import Path

import atheris
import numpy as np
import xxhash

with atheris.instrument_imports(include=["stepwell.runtime.swm", "stepwell.target"]):
    import fuzzing

    import stepwell
    from stepwell import abi
    from stepwell.runtime import swm
    from stepwell.runtime.loader import check_runnable

PROGRAM = """func.func @main(%x: tensor<2x3xbf16> {tf.aliasing_output = 0 : i32}, %w: tensor<2x3xbf16>)
    -> tensor<2x3xbf16> {
  %y = stablehlo.add %x, %w : tensor<2x3xbf16>
  return %y : tensor<2x3xbf16>
}"""
HEADER = struct.Struct("<8sQ4Q")
BODY = HEADER.size + 16


def sealed(data):
    header, body = data[: HEADER.size], data[BODY:]
    return header + xxhash.xxh3_128_digest(header + body) + body


def around(manifest):
    header = HEADER.pack(swm.MAGIC, swm.VERSION, len(manifest), 0, 0, 0)
    return sealed(header + bytes(16) + manifest + bytes(-len(manifest) % abi.ALIGNMENT))


def main(output, seconds):
    faults, corpus = fuzzing.Faults(output, ".swm"), Path(output, "corpus")
    corpus.mkdir(exist_ok=True)
    stepwell.compile(PROGRAM, cache=False).save(corpus / "whole")
    whole = (corpus / "whole").read_bytes()
    (corpus / "manifest").write_bytes(whole[BODY:][: HEADER.unpack_from(whole)[2]])

    def attempt(data):
        for file in (data, sealed(data), around(data)):
            try:
                with contextlib.suppress(stepwell.StepwellError):
                    check_runnable(swm.decode(np.frombuffer(file, np.uint8), "fuzzed").target)
            except Exception as error:
                faults.add(fuzzing.describe(error), file)

    atheris.Setup([sys.argv[0], f"-max_total_time={seconds}", f"-artifact_prefix={output}/", str(corpus)], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
