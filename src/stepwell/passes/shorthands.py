"""Passes that the pipeline does not run, as each is a few of its own. They keep the names that scripts use."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.codegen.cpu.choose.kernels import schedule_kernels
from stepwell.codegen.cpu.emit.kernels import emit_kernel
from stepwell.codegen.cpu.pack import pack_operands
from stepwell.dialects.func import functions
from stepwell.dialects.schedule import Schedule
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.ir import Context, Operation, register_pass
from stepwell.ir.passes import run_passes
from stepwell.passes.fusion.fuse import linalg_fuse
from stepwell.passes.kernels.form import form_kernels
from stepwell.passes.kernels.outline import outline_kernels
from stepwell.passes.linalg.decompose_tensors import tensor_decompose
from stepwell.passes.memory.bufferize import bufferize
from stepwell.passes.memory.updates import delay_updates
from stepwell.passes.quantize.pack_subwords import linalg_pack_subwords
from stepwell.passes.quantize.reassociate import quantize_activations


def _emit(module: Operation, context: Context, is_wanted: Callable[[Schedule], object]) -> None:
    run_passes(module, [schedule_kernels, pack_operands], context)
    for function in functions(module):
        if function[SCHEDULE] is not None and is_wanted(function[SCHEDULE]):
            emit_kernel(function, context)


@register_pass("linalg-pack")
def linalg_pack(module: Operation, context: Context) -> None:
    """Pack subwords, form and schedule kernels, and pack their operands."""
    early = [tensor_decompose, linalg_pack_subwords, delay_updates, form_kernels, bufferize, outline_kernels]
    run_passes(module, [*early, schedule_kernels, pack_operands], context)


@register_pass("vectorize-kernels")
def vectorize_kernels(module: Operation, context: Context) -> None:
    """Schedule, pack and emit each kernel."""
    _emit(module, context, lambda _: True)


@register_pass("vectorize-narrow-depthwise")
def vectorize_narrow_depthwise(module: Operation, context: Context) -> None:
    """Schedule and pack each kernel, and emit those whose vectors run over both width and channels."""
    _emit(module, context, lambda schedule: any(len(sweep.lanes) > 1 for sweep in schedule.sweeps))


@register_pass("vectorize-fft")
def vectorize_fft(module: Operation, context: Context) -> None:
    """Outline, schedule and pack each kernel, and emit those that are Fourier transforms."""
    outline_kernels(module, context)
    _emit(module, context, lambda schedule: schedule.fft)


@register_pass("reassociate-quantized-matmul")
def reassociate_quantized_matmul(module: Operation, context: Context, *, activations: str | None = None) -> None:
    """Fuse, then round the activations of each dequantizing product to `activations` (i8, or by default i16)."""
    linalg_fuse(module, context)
    quantize_activations(module, context, activations=activations or context.quantize_activations or "i16")
