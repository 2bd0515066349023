"""A seeded share of ONNX's own node tests, through its runner. `tools/onnx_conformance.py` runs them all."""

import random

from tools import onnx_conformance

SHARE = 250
REFUSED = """Adagrad Adam Momentum ArrayFeatureExtractor Binarizer TreeEnsemble TfIdfVectorizer MelWeightMatrix
    Bernoulli RandomUniformLike Dropout Compress ImageDecoder NonMaxSuppression NonZero Unique DequantizePacked
    RoiAlign"""
"""The ops of which some tests are refused. docs/conformance.md says why."""


def test_no_result_is_wrong_and_only_the_documented_ops_are_refused():
    cases = onnx_conformance.numeric_cases()
    names = random.Random(0).sample(sorted(cases), SHARE)
    may_be_refused = {
        name for name in names if {node.op_type for node in cases[name].graph.node} & set(REFUSED.split())
    }
    misses = {
        name: reason
        for name, outcome, reason in onnx_conformance.outcomes("stepwell", names)
        if (outcome == "wrong" and name not in onnx_conformance.KNOWN_MISSES)
        or (outcome == "refused" and name not in may_be_refused)
    }
    assert misses == {}
