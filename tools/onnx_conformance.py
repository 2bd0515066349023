"""Runs ONNX's node tests through ONNX's own runner, on stepwell and on ONNX Runtime, and prints the figures.

python tools/onnx_conformance.py [--engine NAME] [--misses] [PATTERN]

Only the tests whose inputs and outputs are numeric tensors count. The status is 1 if stepwell gives a wrong result that
is no known miss, or fails with anything but its own error.
"""

import collections
import re
import sys
import warnings

import click
import numpy as np
import onnx
import onnx.backend.base
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

import stepwell

OUTCOMES = ("passed", "refused", "wrong")
KNOWN_MISSES = (
    "test_attention_4d_gqa_with_past_and_present_fp16",
    "test_attention_4d_gqa_with_past_and_present_fp16_expanded",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
)
"""Their expected values hold NumPy's own rounding: see docs/conformance.md. They count as wrong in the figures."""


class Stepwell(stepwell.onnx.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **kwargs):
        return super().prepare(model, device, cache=False)


class Session(onnx.backend.base.BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(self, inputs, **kwargs):
        names = [each.name for each in self.session.get_inputs()]
        return self.session.run(None, {name: np.asarray(x) for name, x in zip(names, inputs, strict=True)})


class Runtime(onnx.backend.base.Backend):
    """ONNX Runtime's CPU provider, at its default settings."""

    @classmethod
    def prepare(cls, model, device="CPU", **kwargs):
        return Session(model)


ENGINES = {"stepwell": Stepwell, "onnxruntime": Runtime}


def is_numeric(model: onnx.ModelProto) -> bool:
    types = [value.type for value in (*model.graph.input, *model.graph.output)]
    return all(each.HasField("tensor_type") and each.tensor_type.elem_type != onnx.TensorProto.STRING for each in types)


def numeric_cases() -> dict[str, onnx.ModelProto]:
    with warnings.catch_warnings(action="ignore"):  # Making the expected values overflows on purpose.
        return {case.name: case.model for case in load_model_tests(kind="node") if is_numeric(case.model)}


def outcomes(engine: str, names: list[str]):
    """For each test its name, its outcome and the error's text."""
    tests = BackendTest(ENGINES[engine], __name__).test_cases["OnnxBackendNodeModelTest"]
    for name in names:
        try:
            tests(f"{name}_cpu").debug()
        except Exception as error:  # ONNX Runtime's errors have no common base.
            is_refusal = isinstance(error, stepwell.StepwellError) or (
                engine != "stepwell" and not isinstance(error, AssertionError)
            )
            yield name, "refused" if is_refusal else "wrong", " ".join(str(error).split())
        else:
            yield name, "passed", ""


@click.command(help=__doc__)
@click.argument("pattern", default="")
@click.option("--engine", "engines", type=click.Choice(list(ENGINES)), multiple=True, default=list(ENGINES))
@click.option("--misses", is_flag=True, help="Name each test that does not pass, and say why.")
def main(pattern: str, engines: tuple[str, ...], misses: bool) -> None:
    cases = numeric_cases()
    names = [name for name in cases if re.search(pattern, name)]
    counts = {engine: collections.Counter() for engine in engines}
    has_failed = False
    for engine in engines:
        for name, outcome, reason in outcomes(engine, names):
            counts[engine][outcome] += 1
            has_failed |= engine == "stepwell" and outcome == "wrong" and name not in KNOWN_MISSES
            if misses and outcome != "passed":
                print(f"{engine} {outcome} {name}: {reason[:300]}", flush=True)
    print(f"onnx {onnx.__version__}, {len(names):,} tests\n| Engine | Passed | Refused | Wrong |\n|---|---|---|---|")
    for engine, count in counts.items():
        passed, refused, wrong = (count[outcome] for outcome in OUTCOMES)
        print(f"| {engine} | {passed:,} ({passed / max(len(names), 1):.1%}) | {refused:,} | {wrong:,} |")
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
