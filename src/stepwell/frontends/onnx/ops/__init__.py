"""The rules for ops, one family to a file. An op without a rule is built from the function that ONNX defines it by."""

from stepwell.frontends.onnx.ops import (  # noqa: F401 (each registers its rules)
    activations,
    casts,
    control,
    convolutions,
    creation,
    elementwise,
    fused,
    fused_attention,
    fused_quantized,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    signals,
)

STRINGS = "strings are not supported"
SEQUENCES = "sequences are not supported"

REFUSALS = {
    name: reason
    for reason, names in {
        STRINGS: "RegexFullMatch StringConcat StringNormalizer StringSplit",
        SEQUENCES: """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
            SequenceLength SequenceMap SplitToSequence""",
        "the size of its result depends on values": "Compress ImageDecoder NonMaxSuppression NonZero Unique",
        "random numbers are not supported": """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform
            RandomUniformLike""",
    }.items()
    for name in names.split()
}
"""Why each of these ops has no rule."""
