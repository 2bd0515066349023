"""Hand-written vector programs keep their values through each vector pass, and as native code."""

import re
from pathlib import Path

import pytest
from vector.support import assert_same, check_native, interpreted, load, random_arguments

import stepwell
from stepwell.ir import Context, VectorType, apply_rewrites, to_text
from stepwell.passes.transform import vector_cleanup
from stepwell.passes.vector import canonicalize, lower_values
from stepwell.passes.vector.flatten import vector_flatten_transfers
from stepwell.passes.vector.lower import vector_lower

TEXTS = (Path(__file__).parent / "programs.mlir").read_text().split("// -----")
PROGRAMS = {re.search(r"func.func @(\w+)", text)[1]: text for text in TEXTS}
BACK_END_OP = re.compile(
    r"vector\.((masked)?(load|store)|gather|broadcast|extract|insert|shuffle|from_elements|reduction|fma|step|\w+cast)"
)


def fold(module, context):
    apply_rewrites(
        module,
        [*canonicalize.REWRITES, *vector_cleanup.PERMUTATIONS, *vector_cleanup.CONTRACTIONS, *vector_cleanup.SLICES],
        context,
    )


@pytest.mark.parametrize("pass_", [fold, vector_flatten_transfers, vector_lower], ids=["fold", "flatten", "lower"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_pass_keeps_values(name, pass_):
    before, after = load(PROGRAMS[name]), load(PROGRAMS[name])
    pass_(after, Context())
    after = load(to_text(after))
    for seed in range(5):
        arguments = random_arguments(before, seed)
        assert_same(interpreted(after, arguments), interpreted(before, arguments))


@pytest.mark.parametrize("name", [name for name, text in PROGRAMS.items() if "tensor<" not in text])
def test_only_flat_back_end_ops_are_left(name):
    module = load(PROGRAMS[name])
    vector_lower(module, Context())
    for op in module.walk():
        assert BACK_END_OP.fullmatch(op.name) or not op.name.startswith(("vector.", "ub."))
        if op.name not in ("vector.shape_cast", "func.return"):
            assert all(x.type.rank == 1 for x in (*op.operands, *op.results) if isinstance(x.type, VectorType))


@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_matches_the_reference(name):
    check_native(PROGRAMS[name])


def test_contractions_too_large_to_unroll_become_loops(monkeypatch):
    monkeypatch.setattr(lower_values, "_MOST_UNROLLED_PRODUCTS", 0)
    module = load(PROGRAMS["contractions"])
    vector_lower(module, Context())
    assert module.walk("scf.for")
    check_native(PROGRAMS["contractions"])


def test_a_vector_that_no_target_has_is_refused():
    text = """func.func @main(%m: memref<300x300xf32>, %x: f32, %i: index) {
      %v = vector.broadcast %x : f32 to vector<300x300xf32>
      vector.transfer_write %v, %m[%i, %i] : vector<300x300xf32>, memref<300x300xf32>
      return
    }"""
    with pytest.raises(stepwell.StepwellError, match="tile it first") as caught:
        stepwell.compile(text, cache=False)
    assert caught.value.location.line == 2
