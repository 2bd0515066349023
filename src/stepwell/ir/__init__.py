"""The IR: operations, types, attributes and affine maps, with their parser, printer, verifier and rewriter."""

from stepwell.ir.affine import Affine, AffineMap
from stepwell.ir.attributes import UNIT, Dense, DenseArray, DialectAttribute, SymbolRef, TypedFloat, TypedInt
from stepwell.ir.builder import Builder, constant_of, splat_of
from stepwell.ir.core import Block, Operation, Region, Value, symbols
from stepwell.ir.parser import parse
from stepwell.ir.passes import Context, Pass, register_pass
from stepwell.ir.printer import to_text
from stepwell.ir.rewriter import Declined, Outcome, Rewrite, apply_rewrites, erase_dead, reason_of, rewrite
from stepwell.ir.types import DYNAMIC, MemRefType, TensorType, Type, VectorType
from stepwell.ir.verifier import verify

__all__ = [
    "DYNAMIC", "UNIT", "Affine", "AffineMap", "Block", "Builder", "Context", "Declined", "Dense", "DenseArray",
    "DialectAttribute", "MemRefType", "Operation", "Outcome", "Pass", "Region", "Rewrite", "SymbolRef", "TensorType",
    "Type", "TypedFloat", "TypedInt", "Value", "VectorType", "apply_rewrites", "constant_of", "erase_dead", "parse",
    "reason_of", "register_pass", "rewrite", "splat_of", "symbols", "to_text", "verify",
]  # fmt: skip
