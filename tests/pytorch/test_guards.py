"""An exported program takes the inputs that its ranges, guards and assertions allow, and refuses the others."""

import io
import itertools
import math

import numpy as np
import pytest
import torch
from pytorch.support import STRICT, export
from torch.export import Dim

import stepwell
from stepwell.frontends.sources import Text
from stepwell.frontends.torch.assertions import with_guards

AUTO = {0: Dim.AUTO}
N = Dim("n", min=3, max=16)


def ramps(*sizes):
    return [torch.arange(1.0, size + 1) for size in sizes]


def through_a_file(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


def apart(x, y):
    """No op relates the two sizes, so only a guard can."""
    return x.sum() * 2 + y.sum()


def branching(condition):
    return lambda x, y: apart(x, y) if condition(x.shape[0], y.shape[0]) else x.sum() * 100


CASES = {
    # The function, its dynamic sizes, sizes that it takes (it is traced with the first), and sizes that it refuses.
    "range": (branching(lambda n, _: 3 <= n <= 16), [{0: N}, None], [(4, 2), (3, 2), (16, 2)], [(2, 2), (17, 2)]),
    "not-empty": (apart, [{0: Dim("n", min=1)}, None], [(4, 2), (1, 2)], [(0, 2)]),
    "shared": (apart, [{0: N}, {0: N}], [(4, 4), (9, 9)], [(4, 5), (4, 1), (17, 17)]),
    "derived": (apart, [{0: 2 * N + 1}, {0: N}], [(9, 4), (33, 16)], [(8, 4), (11, 4), (35, 17)]),
    "hidden-root": (apart, [{0: 2 * N + 1}, {0: 3 * N}], [(9, 12), (7, 9)], [(10, 12), (9, 15), (5, 6), (35, 51)]),
    "negative-offset": (apart, [{0: N - 1}, {0: N + 1}], [(4, 6), (2, 4), (15, 17)], [(1, 3), (4, 7), (16, 18)]),
    "order": (branching(lambda n, m: n < m), [AUTO, AUTO], [(4, 6), (8, 9)], [(6, 6), (9, 8)]),
    "remainder": (branching(lambda n, m: n % 3 == 1), [AUTO, AUTO], [(4, 6), (7, 2)], [(5, 6)]),
    "equal": (branching(lambda n, m: n == 2 * m), [AUTO, AUTO], [(8, 4), (6, 3)], [(8, 5)]),
    "fraction": (branching(lambda n, m: math.trunc(n * 1.5) > m), [AUTO, AUTO], [(6, 4), (5, 6)], [(5, 7)]),
}


@pytest.mark.parametrize("form", ["traced", "strict", "loaded", "strict-loaded"])
@pytest.mark.parametrize("case", CASES)
def test_sizes_are_held_to_what_was_exported(case, form):
    function, sizes, taken, refused = CASES[case]
    program = export(function, *ramps(*taken[0]), sizes=sizes, strict="strict" in form)
    module = stepwell.compile(through_a_file(program) if "loaded" in form else program)
    for each in taken:
        assert module(*ramps(*each)) == function(*ramps(*each)).item()
    for each in refused:
        with pytest.raises(stepwell.StepwellError, match="was exported for"):
            module(*ramps(*each))


def test_a_guard_that_export_left_in_the_graph():
    function = branching(lambda n, _: n % 3 == 1)
    program = export(function, *ramps(4, 2), sizes=[{0: N}, None], prefer_deferred_runtime_asserts_over_guards=True)
    for module in map(stepwell.compile, (program, through_a_file(program))):
        assert module(*ramps(7, 2)) == 59
        with pytest.raises(stepwell.StepwellError, match="% 3 == 1"):
            module(*ramps(6, 2))


@pytest.mark.parametrize("size", [Dim.AUTO, Dim("n")], ids=["automatic", "named"])
def test_a_batch_of_one_is_taken_as_pytorch_takes_it(size):
    program = export(lambda x: x.sum(1) * 2, torch.ones(4, 3), sizes=[{0: size}])
    for module in map(stepwell.compile, (program, through_a_file(program))):
        assert module(torch.ones(1, 3)).tolist() == program.module()(torch.ones(1, 3)).tolist()


@pytest.mark.parametrize("strict", [False, True])
def test_a_minimum_of_two_holds_if_the_user_wrote_it(strict):
    module = stepwell.compile(export(lambda x: x * 2, *ramps(4), sizes=[{0: Dim("n", min=2)}], strict=strict))
    with pytest.raises(stepwell.StepwellError, match=">= 2"):
        module(*ramps(1))


def test_guards_of_a_loaded_program_find_nested_and_keyword_inputs():
    class Nested(torch.nn.Module):
        def forward(self, x, batch, *, mask, extra):
            rest = (batch["ids"][0], mask, extra)
            return x.sum() if all(each.shape[0] < x.shape[0] for each in rest) else -x.sum()

    x, ids, mask, extra = ramps(9, 3, 4, 5)
    sizes = torch.export.ShapesCollection()
    for each in (x, ids, mask, extra):
        sizes[each] = AUTO
    program = torch.export.export(Nested(), (x, {"ids": [ids]}), {"mask": mask, "extra": extra}, dynamic_shapes=sizes)
    module = stepwell.compile(through_a_file(program))
    assert module(*ramps(6, 5, 4, 3)) == 21
    for name, each in {"batch_ids_0": (6, 6, 4, 3), "mask": (6, 5, 6, 3), "extra": (6, 5, 4, 6)}.items():
        with pytest.raises(stepwell.StepwellError, match=rf"{name}.shape\[0\] is 6"):
            module(*ramps(*each))


def test_the_cache_a_saved_module_and_the_interpreter_keep_the_range(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    wide, narrow = (export(lambda x: x * 2, *ramps(4), sizes=[{0: Dim("n", max=most)}]) for most in (64, 16))
    assert stepwell.compile(wide)(*ramps(20))[-1] == 40
    message = r"exported for inputs_0.shape\[0\] <= 16, but inputs_0.shape\[0\] is 20"
    for _ in range(2):
        module = stepwell.compile(narrow)
        assert module(*ramps(5))[-1] == 10
        with pytest.raises(stepwell.StepwellError, match=message):
            module(*ramps(20))
    module.save(tmp_path / "m.swm")
    loaded = stepwell.load(tmp_path / "m.swm")
    assert loaded(*ramps(5))[-1] == 10
    with pytest.raises(stepwell.StepwellError, match=r"\(20,\)"):
        loaded(*ramps(20))
    with pytest.raises(stepwell.StepwellError, match=message):
        stepwell.interpret(narrow, *ramps(20))


@pytest.mark.parametrize("function", [lambda x, k: x * k if k < 8 else x, lambda x, k: x * 7 if k < 8 else x])
def test_a_dynamic_integer_is_checked_in_each_call(function, tmp_path):
    module = stepwell.compile(export(function, *ramps(2), 5, sizes=[None, Dim.DYNAMIC]))
    module.save(tmp_path / "m.swm")
    for each in (module, stepwell.load(tmp_path / "m.swm")):
        assert each(*ramps(2), 7).tolist() == [7, 14]
        with pytest.raises(stepwell.StepwellError, match="was exported for"):
            each(*ramps(2), 8)


def checked(x):
    torch._check(x[0].item() > 0)
    return x * 2


def asserted(x):
    torch._assert_async(x[0] > 0, "the first must be positive")
    return x * 2


def asserted_without_words(x):
    torch._assert_async(x[:1].clamp(min=0))
    return x * 2


@pytest.mark.parametrize(
    ("function", "is_exported", "message"),
    [
        (checked, True, "assertion failed"),
        (asserted, True, "the first must be positive"),
        (asserted, False, "the first must be positive"),
        (asserted_without_words, True, "an assertion on a tensor's value"),
    ],
)
def test_an_assertion_on_values_is_kept(function, is_exported, message):
    x = torch.tensor([1, 2])
    compiled = (
        stepwell.compile(export(function, x))
        if is_exported
        else torch.compile(function, backend="stepwell", options=STRICT)
    )
    assert compiled(x).tolist() == [2, 4]
    with pytest.raises(stepwell.StepwellError, match=message):
        compiled(-x)


TWO_INTEGERS = Text("<test>", "func.func @main(%a: i64, %b: i64) -> i64 { return %a : i64 }")


@pytest.mark.parametrize(
    "guard",
    [
        "a // b == -2 or a % b == 1",
        "not (a >= b and a * b != 6)",
        "max(a, b, 1) - min(a, b) <= abs(a) + b ** 2 - 4",
        "math.floor(a / b) + math.ceil(a / 2) > math.trunc(-0.5 * float(a))",
        "round(a / 2) == (b if a > 0 else -b)",
        "(a & 3 | b ^ 1) > math.sqrt(abs(a))",
    ],
)
def test_a_guard_means_what_it_does_in_python(guard):
    module = stepwell.compile(with_guards(TWO_INTEGERS, ["a", "b"], [guard]))
    outcomes = set()
    for a, b in itertools.product(range(-7, 8), (-3, -2, 1, 2, 3)):
        outcomes.add(holds := eval(guard, {"a": a, "b": b, "math": math}))
        if holds:
            assert module(np.int64(a), np.int64(b)) == a
        else:
            with pytest.raises(stepwell.StepwellError, match="was exported for"):
                module(np.int64(a), np.int64(b))
    assert outcomes == {False, True}


def test_a_guard_that_cannot_be_checked_is_refused():
    with pytest.raises(stepwell.StepwellError, match=r"cannot check math.cos\(a\)"):
        with_guards(TWO_INTEGERS, ["a", "b"], ["math.cos(a) > 0"])
