"""Compiles and runs mutated programs that still verify, each in its own process.

    PYTHONPATH=tests python tests/fuzz/fuzz_compiler.py OUTPUT_FOLDER SECONDS SEED_PATH...

A signal, a compile that never ends, a pass that makes invalid IR, or any exception but a StepwellError is a fault.
One program of each kind that is refused is kept too.
"""

import collections
import os
import random
import resource
import signal
import sys
import threading
import time

import fuzzing
import numpy as np

import stepwell
from stepwell import pipeline
from stepwell.api import prepare
from stepwell.errors import VerifyError
from stepwell.ir import Context, verify

CPU_SECONDS, RUN_SECONDS, MEMORY_BYTES = 10, 2, 4 << 30
WARM_UP = "func.func @main(%x: tensor<1xf32>) -> tensor<1xf32> { return %x : tensor<1xf32> }"


def attempt(text, module):
    """What came of one program. A program may loop for ever, and one on memrefs may index out of bounds."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    try:
        compiled = stepwell.compile(text, threads=1, cache=False)
        for name, function in prepare.public_functions(module).items() if is_small(module) else ():
            buffers = prepare.signature(function)
            arguments = [np.ones([3 if size < 0 else size for size in b.shape], b.dtype) for b in buffers]
            interrupt = threading.Timer(RUN_SECONDS, os.kill, [os.getpid(), signal.SIGINT])
            interrupt.start()
            if "memref" not in text:
                compiled[name](*arguments)
            interrupt.cancel()
        if "?" not in text:
            try:
                pipeline.lower(module, Context(), "vector", lambda _, lowered: verify(lowered))
            except VerifyError as error:
                return f"fault {fuzzing.describe(error)}"
    except KeyboardInterrupt:
        return "stopped"
    except stepwell.StepwellError as error:
        return f"refused {fuzzing.describe(error)}"
    except Exception as error:
        return f"fault {fuzzing.describe(error)}"
    return "ran"


def in_own_process(text, module):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, attempt(text, module).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        outcome = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return outcome or f"fault exit {status} with {sorted({op.name for op in module.walk()})}"


def is_small(module):
    values = [value for op in module.walk() for value in (*op.results, *op.operands)]
    values += [
        value
        for function in module.walk("func.func")
        if function.regions[0].blocks
        for value in function.body.arguments
    ]
    return all(abs(value.type.size) < 1 << 20 for value in values)


def main(output, seconds, *paths):
    faults, outcomes, rng = fuzzing.Faults(output, ".mlir"), collections.Counter(), random.Random()
    seeds = fuzzing.seeds(paths)
    stepwell.compile(WARM_UP, threads=1, cache=False)(np.ones(1, np.float32))
    seen, end = set(seeds), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        text = fuzzing.mutate(rng.choice(seeds), rng)
        if text not in seen and "check." not in text and (module := fuzzing.valid(text)) is not None:
            seen.add(text)
            outcome, _, kind = in_own_process(text, module).partition(" ")
            outcomes[outcome] += 1
            if kind:
                faults.add(f"{outcome} {kind}", text.encode())
    print(dict(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
