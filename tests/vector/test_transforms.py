"""Transform scripts keep the values of structured ops, in the reference and as native code."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from vector.support import IREE_OPT, assert_same, check_native, interpreted, load, random_arguments

import stepwell
from stepwell.dialects import linalg
from stepwell.errors import CompileError, RunError
from stepwell.ir import Context, to_text
from stepwell.passes.transform.interpreter import transform_interpreter

TEXTS = (Path(__file__).parent / "structured.mlir").read_text().split("// -----")
PROGRAMS = {re.search(r"func.func @(\w+)", text)[1]: text for text in TEXTS}
H = "!transform.any_op"


def with_script(program, steps):
    """`steps` starts from `%op`, the structured ops, and `%f`, their function."""
    return f"""{program}
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {H} {{transform.readonly}}) {{
        %op = transform.structured.match interface{{LinalgOp}} in %root : ({H}) -> {H}
        %f = transform.get_parent_op %op {{isolated_from_above}} : ({H}) -> {H}
        {steps}
        transform.yield
      }}
    }}"""


def on_memrefs(program):
    program = re.sub(r"\s*-> \(?tensor<[^{\n]*|%r(:2)? = |(?<=return).*", " ", program)
    return re.sub(r"(?<!> : )tensor<", "memref<", program).replace("tensor.extract", "memref.load")


def tiling(sizes, extra=""):
    loops = sum(size != 0 for size in sizes)
    listed, results = ", ".join(map(str, sizes)), ", ".join([H] * (loops + 1))
    return (
        f"%tile, %loops:{loops} = transform.structured.tile_using_for %op tile_sizes [{listed}] {extra}"
        f" : ({H}) -> ({results})\n"
    )


def masking(handle, sizes):
    return f"transform.structured.vectorize {handle} vector_sizes [{', '.join(map(str, sizes))}] : {H}"


def children(options=""):
    return f"%g = transform.structured.vectorize_children_and_apply_patterns %f {options} : ({H}) -> {H}"


def the_op(program):
    (op,) = filter(linalg.is_structured, load(program).walk())
    return op


def taps(op):
    """The loops that slide a window: those are never masked."""
    sliding = {loop for map_ in linalg.indexing_maps(op) for x in map_.results if x.dim is None for loop in x.dims()}
    return {loop for loop in sliding if linalg.iterator_types(op)[loop] == "reduction"}


def padded(op):
    return masking("%op", [n if loop in taps(op) else n + 1 for loop, n in enumerate(linalg.loop_sizes(op))])


def tiled_and_masked(op):
    sizes = [1 if loop in taps(op) else 2 for loop in range(len(linalg.loop_sizes(op)))]
    return tiling(sizes) + masking("%tile", sizes)


def tiled_backwards(op):
    count = len(linalg.loop_sizes(op))
    return tiling([2] * count, f"interchange = {list(range(count))[::-1]}")


TILINGS = {"tile": tiled_backwards, "tile first": lambda op: tiling([3])}
VECTORIZATIONS = {
    "whole": lambda op: f"transform.structured.vectorize %op : {H}",
    "padded": padded,
    "tiled and masked": tiled_and_masked,
    "children": lambda op: children(),
    "tiled children": lambda op: tiling([1]) + children("{flatten_1d_depthwise_conv}"),
}
SCRIPTS = TILINGS | VECTORIZATIONS


def transformed(text):
    module = load(text)
    transform_interpreter(module, Context())
    return load(to_text(module))


@pytest.mark.parametrize("container", [str, on_memrefs], ids=["tensor", "memref"])
@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_script_keeps_values(name, script, container):
    program = container(PROGRAMS[name])
    before, after = load(program), transformed(with_script(program, SCRIPTS[script](the_op(program))))
    assert any(map(linalg.is_structured, after.walk())) == (script in TILINGS)
    arguments = random_arguments(before)
    assert_same(interpreted(after, arguments), interpreted(before, arguments))


@pytest.mark.parametrize("script", ["tile", "tiled and masked", "tiled children"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_matches_the_reference(name, script):
    program = PROGRAMS[name]
    check_native(with_script(program, SCRIPTS[script](the_op(program))), expected_from=program, seeds=1)


@pytest.mark.parametrize("vscale", [1, 2, 4])
def test_scalable_tiles_hold_for_any_vscale(vscale):
    program = PROGRAMS["matmul"]
    sizes = [2, "[2]", 1]
    before, after = load(program), transformed(with_script(program, tiling(sizes) + masking("%tile", sizes)))
    assert "vector<2x[2]x1xf32>" in to_text(after)
    arguments = random_arguments(before)
    assert_same(interpreted(after, arguments, vscale), interpreted(before, arguments))


def test_dynamic_shapes_are_tiled_and_masked():
    program = re.sub(r"<\dx\dx", "<?x?x", PROGRAMS["matmul"])
    before, after = load(program), transformed(with_script(program, tiled_and_masked(the_op(program))))
    arguments = random_arguments(before)
    assert_same(interpreted(after, arguments), interpreted(before, arguments))


def test_a_dynamic_loop_longer_than_its_vector_is_an_error():
    program = re.sub(r"<\dx\dx", "<?x?x", PROGRAMS["matmul"])
    compiled = stepwell.compile(with_script(program, masking("%op", [4, 4, 4])), cache=False)
    x = np.ones((4, 4), np.float32)
    assert compiled(x, x, x).tolist() == (x @ x + x).tolist()
    for rows, columns, depth in [(5, 4, 4), (4, 5, 4), (4, 4, 5)]:
        shapes = (rows, depth), (depth, columns), (rows, columns)
        with pytest.raises(RunError, match="a vector size of 4 does not cover its loop"):
            compiled(*(np.ones(shape, np.float32) for shape in shapes))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (tiling([1, 1, 1, 1]), "it has 3 loops, but 4"),
        (masking("%op", [4, 6, 7]), "a vector size of 4 does not cover a loop of 5"),
        (masking("%op", [8, 8]), "it has 3 loops, but 2 vector sizes"),
        (masking("%f", [8]), "'func.func' at <text>:3:1: it is not a structured op"),
        (tiling([2]) + f"transform.structured.vectorize %tile : {H}", "dynamic, so it needs vector sizes"),
        (tiling([2]) + masking("%op", [8, 8, 8]), "a 'linalg.matmul' that an earlier step replaced"),
        (children().replace("%f", "%op"), "not isolated from above"),
        (f'%p = transform.get_parent_op %op <op_name = "scf.for"> : ({H}) -> {H}', "no such parent"),
        (f'%p = transform.apply_registered_pass "nothing" to %f : ({H}) -> {H}', "unknown pass 'nothing'"),
        (f'%p = transform.apply_registered_pass "cse" to %op : ({H}) -> {H}', "runs on a module or a function"),
        (f'%p = transform.apply_registered_pass "cse" with options = {{a = 1}} to %f : ({H}) -> {H}', "option 'a'"),
        (f'%p = transform.cast %op : {H} to !transform.op<"scf.for">', "but found a 'linalg.matmul'"),
        (f"%p:2 = transform.split_handle %op : ({H}) -> ({H}, {H})", "a handle to 2 ops, found 1"),
        (f"transform.include @__transform_main failures(propagate) (%root) : ({H}) -> ()", "already running"),
    ],
)
def test_a_step_that_cannot_be_applied_is_an_error_at_its_line(steps, message):
    text = with_script(PROGRAMS["matmul"], steps)
    with pytest.raises(CompileError, match=re.escape(message)) as caught:
        transformed(text)
    assert text.splitlines()[caught.value.location.line - 1].strip() == steps.splitlines()[-1]


def test_a_module_without_a_script_is_an_error():
    with pytest.raises(CompileError, match="named_sequence @__transform_main' to run"):
        transformed(PROGRAMS["matmul"])


@pytest.mark.skipif(IREE_OPT is None, reason="needs iree-opt")
def test_upstream_accepts_what_the_scripts_make():
    scripted = [with_script(text, make(the_op(text))) for text in PROGRAMS.values() for make in SCRIPTS.values()]
    texts = "\n// -----\n".join(to_text(transformed(text)) for text in scripted)
    done = subprocess.run([IREE_OPT, "--split-input-file"], input=texts, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")
