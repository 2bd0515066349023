"""Random programs give the reference's values on native code."""

import os
import random
from pathlib import Path

import pytest
from differential.draft import Draft
from differential.fuzz_symbolic import try_seed
from differential.programs import generate, programs
from differential.trial import CPUS, Settings, find_fault, xla_opinion
from hypothesis import HealthCheck, Phase, given, settings

from stepwell.ir import parse, to_text
from stepwell.verification.expectation import Call

EXAMPLES = int(os.environ.get("STEPWELL_DIFFERENTIAL_EXAMPLES", "100"))
SYMBOLIC_EXAMPLES = 30
REGRESSIONS = Path(__file__).with_name("regressions.mlir").read_text().split("// -----")


@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def test_native_code_matches_the_reference(program):
    assert find_fault(to_text(program.module), program.arguments, program.settings) is None


@pytest.mark.parametrize("seed", range(10))
def test_xla_matches_the_reference(seed):
    program = generate(random.Random(seed), with_linalg=False)
    assert xla_opinion(Call(program.module, "main", program.arguments)) == "XLA agrees with the reference"


@pytest.mark.parametrize("cpu", dict.fromkeys(CPUS))
@pytest.mark.parametrize("text", REGRESSIONS, ids=range(len(REGRESSIONS)))
def test_regressions(text, cpu):
    d = Draft(random.Random(0), [])
    d.flavour = "normal"
    arguments = [d.array(x.shape, x.type.element) for x in parse(text).body.first.body.arguments]
    assert find_fault(text, arguments, Settings(cpu)) is None


def test_symbolic_code_matches_the_reference():
    outcomes = {seed: try_seed(seed) for seed in range(SYMBOLIC_EXAMPLES)}
    assert {seed: each.fault for seed, each in outcomes.items() if each.fault} == {}
    assert sum(each.is_symbolic for each in outcomes.values()) >= 0.9 * len(outcomes)
    assert sum(each.calls["by the one compile"] for each in outcomes.values()) >= 2.5 * len(outcomes)


SYMBOLIC_REGRESSIONS = {
    "a view of the workspace": 179,
    "a symbolic offset in an affine map": 315,
    "padding that leaves an empty axis": 13059,
    "padding of padding that leaves an empty axis": 13628,
    "an FFT of any number of rows": 12717,
    "bytes that are spread over a register": 10780,
}


@pytest.mark.parametrize("seed", SYMBOLIC_REGRESSIONS.values(), ids=SYMBOLIC_REGRESSIONS)
def test_symbolic_regressions(seed):
    outcome = try_seed(seed)
    assert (outcome.fallback, outcome.fault) == (None, None)
