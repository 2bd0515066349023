"""The StableHLO ops. A constraint's label in a message, such as (C3), is its number in the StableHLO specification."""

from stepwell.dialects.stablehlo import collectives, control, indexing, numerics
from stepwell.dialects.stablehlo.attributes import ConvDimensions, DotDimensions, GatherDimensions, ScatterDimensions
from stepwell.dialects.stablehlo.contractions import einsum_labels
from stepwell.dialects.stablehlo.elementwise import ELEMENTWISE
from stepwell.dialects.stablehlo.movement import constant
from stepwell.dialects.stablehlo.reductions import applying, calling, single_op
from stepwell.dialects.stablehlo.windows import Window, window

__all__ = [
    "ELEMENTWISE", "ConvDimensions", "DotDimensions", "GatherDimensions", "ScatterDimensions", "Window", "applying",
    "calling", "collectives", "constant", "control", "einsum_labels", "indexing", "numerics", "single_op", "window",
]  # fmt: skip
