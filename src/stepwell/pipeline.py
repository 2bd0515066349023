"""The way down, in order. Each pass leaves alone what it does not know, so any stage's text can enter at the top."""

from __future__ import annotations

import dataclasses

import stepwell.dialects  # noqa: F401 (defines the ops)
from stepwell import abi, cache
from stepwell.backend import machine, program
from stepwell.backend.linker import link
from stepwell.backend.objects import Objects
from stepwell.codegen.cpu.choose.kernels import schedule_kernels
from stepwell.codegen.cpu.emit.kernels import emit_kernels
from stepwell.codegen.cpu.pack import pack_operands
from stepwell.dialects.func import functions, is_public
from stepwell.dialects.stepwell import KERNEL
from stepwell.errors import ArgumentError
from stepwell.ir import Block, Context, MemRefType, Operation, Pass, Region, to_text
from stepwell.ir.passes import Observer, run_passes
from stepwell.passes.canonicalize import canonicalize
from stepwell.passes.fusion.concatenations import linalg_split_at_seams
from stepwell.passes.fusion.fold_constants import linalg_fold_constants
from stepwell.passes.fusion.fuse import linalg_fuse
from stepwell.passes.fusion.layout import linalg_propagate_layout
from stepwell.passes.fusion.scalarize import linalg_scalarize
from stepwell.passes.fusion.scatters import linalg_fuse_into_scatters
from stepwell.passes.general.cse import cse
from stepwell.passes.general.expand_ops import expand_ops
from stepwell.passes.general.expand_shapes import shape_expand
from stepwell.passes.general.guard_indices import guard_indices
from stepwell.passes.general.inline import inline
from stepwell.passes.general.lower_affine import lower_affine
from stepwell.passes.general.parallel_loops import scf_parallel_to_for
from stepwell.passes.general.refine_types import refine_types
from stepwell.passes.kernels.form import form_kernels
from stepwell.passes.kernels.outline import outline_kernels
from stepwell.passes.kernels.tasks import loops_to_tasks
from stepwell.passes.layers.outline import inline_layers, outline_layers
from stepwell.passes.linalg.decompose_tensors import tensor_decompose
from stepwell.passes.linalg.lower_packs import linalg_lower_packs
from stepwell.passes.linalg.to_loops import linalg_to_loops
from stepwell.passes.math.complex import expand_complex
from stepwell.passes.math.expand import expand_math
from stepwell.passes.memory.bufferize import bufferize
from stepwell.passes.memory.padding import linalg_split_padding
from stepwell.passes.memory.plan import plan_memory
from stepwell.passes.memory.updates import delay_updates
from stepwell.passes.precision.bf16 import linalg_pack_bf16
from stepwell.passes.precision.products import linalg_mark_precision
from stepwell.passes.precision.winograd import linalg_winograd
from stepwell.passes.quantize.pack_subwords import linalg_pack_subwords
from stepwell.passes.quantize.reassociate import quantize_activations
from stepwell.passes.reductions.split import linalg_split_reductions
from stepwell.passes.reductions.widen import linalg_widen_products
from stepwell.passes.scalable.choose import vector_choose_vscale
from stepwell.passes.scalable.split import vector_split_scalable
from stepwell.passes.stablehlo.collectives import stablehlo_collectives
from stepwell.passes.stablehlo.decompose import stablehlo_decompose
from stepwell.passes.stablehlo.flatten import stablehlo_flatten
from stepwell.passes.stablehlo.guarded_updates import stablehlo_guard_updates
from stepwell.passes.stablehlo.invariants import stablehlo_hoist_invariants, stablehlo_precompute
from stepwell.passes.stablehlo.preprocess import stablehlo_preprocess
from stepwell.passes.stablehlo.quantized import stablehlo_dequantize
from stepwell.passes.stablehlo.refine_shapes import stablehlo_refine_shapes
from stepwell.passes.stablehlo.restructure import stablehlo_restructure
from stepwell.passes.to_linalg.convert import stablehlo_to_linalg
from stepwell.passes.transform.interpreter import transform_apply_and_drop
from stepwell.passes.vector.flatten import vector_flatten_transfers
from stepwell.passes.vector.lower import vector_lower
from stepwell.passes.vector.masks import vector_unmask_transfers
from stepwell.passes.vector.matrices import emulate_matrix_dots
from stepwell.runtime.threads import thread_count
from stepwell.sizes import Symbol, symbols_in

PASSES: dict[str, list[Pass]] = {
    "stablehlo": [
        transform_apply_and_drop,
        inline,
        shape_expand,
        expand_ops,
        scf_parallel_to_for,
        lower_affine,
        linalg_lower_packs,
        vector_unmask_transfers,
        vector_choose_vscale,
        stablehlo_flatten,
        stablehlo_refine_shapes,
        refine_types,
        stablehlo_dequantize,
        stablehlo_collectives,
        stablehlo_decompose,
        canonicalize,
        stablehlo_restructure,
        cse,
        stablehlo_guard_updates,
        stablehlo_precompute,
        stablehlo_hoist_invariants,
        stablehlo_preprocess,
    ],
    "linalg": [
        guard_indices,
        outline_layers,
        stablehlo_to_linalg,
        tensor_decompose,
        expand_complex,
        linalg_fold_constants,
        linalg_propagate_layout,
        linalg_mark_precision,
        linalg_fuse,
        linalg_fuse_into_scatters,
        linalg_pack_bf16,
        linalg_winograd,
        quantize_activations,
        linalg_split_at_seams,
        linalg_widen_products,
        linalg_split_reductions,
        linalg_scalarize,
        linalg_split_padding,
        linalg_pack_subwords,
        delay_updates,
        form_kernels,
        bufferize,
        loops_to_tasks,
        outline_kernels,
        inline_layers,
        schedule_kernels,
        pack_operands,
        outline_kernels,  # The copies that pack operands are kernels too.
        schedule_kernels,
        plan_memory,
    ],
    "vector": [
        emit_kernels,
        emulate_matrix_dots,
        linalg_to_loops,
        vector_flatten_transfers,
        vector_split_scalable,
        vector_lower,
        expand_math,
    ],
}
STAGES = (*PASSES, "llvm", "asm")


def lower(module: Operation, context: Context, stage: str, after: Observer | None = None) -> None:
    """Run the passes on a verified module, up to the end of one of the MLIR stages."""
    for name in STAGES[: STAGES.index(stage) + 1]:
        run_passes(module, PASSES[name], context, after)


def _symbols_of(kernel: Operation) -> list[Symbol]:
    """The symbols in a kernel's sizes. Its key must hold them, as their bounds shape the code but are not printed."""
    memrefs = (type_ for type_ in kernel.types() if isinstance(type_, MemRefType))
    return sorted(symbols_in(x for type_ in memrefs for x in (*type_.shape, *type_.strides, type_.offset) if x))


def _start_kernel(kernel: Operation, context: Context, objects: Objects) -> str | None:
    """Find a kernel's object in the cache, or run the vector stage on the kernel alone and hand it to LLVM.

    Returns its symbol, or None if it must be compiled with the rest of the program.
    """
    copy, alone = kernel.clone(), Operation("builtin.module", regions=[Region(Block())])
    copy.attributes["sym_name"] = "kernel"
    alone.body.insert(copy)
    passes = [each.name for each in PASSES["vector"]]
    key = cache.object_key(to_text(alone), _symbols_of(copy), context.target.facts, passes, cache.compiler())
    if not objects.has(key):
        run_passes(alone, PASSES["vector"], context)
        if not program.is_self_contained(copy):
            return None
        objects.start(key, program.translate_kernel(copy, context.target, f"kernel.{key}"))
    return f"kernel.{key}"


def build(
    module: Operation,
    context: Context,
    *,
    after: Observer | None = None,
    profile: bool = False,
) -> abi.Artifact:
    lower(module, context, "linalg", after)
    return assemble(module, context, profile=profile)


def assemble(module: Operation, context: Context, *, profile: bool = False) -> abi.Artifact:
    """Compile a module that has been through the Linalg stage.

    Each kernel becomes an object file of its own, so LLVM works on one while Python writes the next.
    """
    kernels = [op for op in functions(module) if KERNEL in op.attributes and not is_public(op)]
    linked: dict[Operation, str] = {}
    with Objects(context.target, context.cache, thread_count(None)) as objects:
        for kernel in sorted(kernels, key=lambda op: -len(op.walk())):  # Longest first, so threads end together.
            if not kernel.walk("func.call", "memref.get_global") and (
                symbol := _start_kernel(kernel, context, objects)
            ):
                linked[kernel.detach()] = symbol
        run_passes(module, PASSES["vector"], context)
        llvm, artifact = program.translate(module, context.target, linked, profile=profile)
        objects.add(llvm)
        return dataclasses.replace(artifact, code=link(objects.finish(), [entry.symbol for entry in artifact.entries]))


def text(module: Operation, context: Context, stage: str) -> str:
    """The text at the end of a stage."""
    if stage not in STAGES:
        raise ArgumentError(f"unknown stage {stage!r}: expected one of {', '.join(STAGES)}")
    if stage in PASSES:
        lower(module, context, stage)
        return to_text(module)
    lower(module, context, "vector")
    llvm, _ = program.translate(module, context.target, {}, profile=False)
    return llvm if stage == "llvm" else machine.assembly(llvm, context.target)
