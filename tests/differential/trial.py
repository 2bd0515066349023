"""One program's trial: native code against the reference, with XLA as a third opinion."""

import re
import traceback
from dataclasses import dataclass, replace

import numpy as np
from differential.guarded import run_guarded

from stepwell import pipeline, sizes
from stepwell.ir import Context, parse, to_text, verify
from stepwell.target import resolve
from stepwell.verification.expectation import Call, Expectation


@dataclass(frozen=True)
class Fault:
    kind: str
    """The same for a program and for what it reduces to."""
    detail: str


CPUS = [None] * 6 + ["baseline", "x86_64 znver4", "x86_64 avx512", "aarch64 dotprod"]


@dataclass(frozen=True)
class Settings:
    cpu: str | None = None
    """With an architecture, the kernels are scheduled for that CPU, and only their machine code is the host's."""
    small_caches: bool = False
    """So that small programs are blocked, packed and cut as large ones are."""
    quantize_activations: str | None = None
    resume_from: str | None = None
    """A stage whose text is printed, and compiled from the top."""

    interpret: bool = False
    """Stop after the Linalg stage and run that on the reference, which takes a fraction of the time."""

    @property
    def is_foreign(self):
        return " " in (self.cpu or "")

    def context(self):
        target = resolve(*self.cpu.split()) if self.is_foreign else resolve(None, self.cpu)
        target = replace(target, l1_bytes=2 << 10, l2_bytes=16 << 10) if self.small_caches else target
        return Context(target, self.quantize_activations)

    def build(self, module):
        context = self.context()
        if self.resume_from:
            module = parse(pipeline.text(module, context, self.resume_from))
            verify(module)
        pipeline.lower(module, context, "vector")
        verify(module)
        return pipeline.assemble(module, Context() if self.is_foreign else context)


def find_fault(text, arguments, settings):
    call = Call(parse(text), "main", arguments)
    verify(call.module)
    try:
        expectation = Expectation(call, settings.quantize_activations)
        if settings.interpret:
            lowered = call.module.clone()
            pipeline.lower(lowered, settings.context(), "linalg")
            verify(lowered)
            difference = expectation.difference(call.interpret(lowered))
            return difference and Fault("wrong values", f"output {difference.output}: {difference.description}")
        return wrong_values(settings.build(call.module.clone()), expectation)
    except Exception as error:
        return fault_from(error)


def fault_from(error):
    *_, frame = (each for each in traceback.extract_tb(error.__traceback__) if each.filename != sizes.__file__)
    return Fault(f"{type(error).__name__} in {frame.name}", "".join(traceback.format_exception(error, limit=-4)))


def wrong_values(artifact, expectation):
    """Runs on one thread with guard pages after the buffers, and on three with guard pages before them."""
    call = expectation.call
    for threads, at_start in ((1, False), (3, True)):
        if difference := expectation.difference(
            run_guarded(artifact, call.arguments, call.in_place, threads, at_start)
        ):
            return Fault("wrong values", f"on {threads} threads, output {difference.output}: {difference.description}")
    return None


def run_on_xla(module, arguments):
    import jax
    from jax.extend.backend import get_backend, get_compile_options

    module = module.clone()
    for op in module.walk("stablehlo.constant"):
        dense = op["value"]
        op.attributes["value"] = type(dense)(dense.type, dense.data)  # Its parser takes no resource of narrow elements.
    text = re.sub(r" \{tf.aliasing_output = \d+ : i32\}", "", to_text(module))
    backend = get_backend("cpu")
    with jax.enable_x64(True):
        executable = backend.compile_and_load(text, backend.local_devices()[:1], get_compile_options(1, 1))
        return [np.asarray(x) for x in executable.execute([jax.device_put(x) for x in arguments])]


def xla_opinion(call):
    try:
        difference = Expectation(call).difference(run_on_xla(call.module, call.arguments))
    except Exception as error:
        return f"XLA cannot run it: {str(error)[:200]}"
    return (
        f"XLA differs from the reference too: {difference.description}"
        if difference
        else "XLA agrees with the reference"
    )
