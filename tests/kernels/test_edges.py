"""Hand-written programs at the edges of what may be done in place, reordered or shared, against the reference.

A program in edges.mlir may say `// REFUSED: why`, or `// VALUES: bind=1,2 activations=i16` beside what `trials` reads.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from trials import assert_same, random_values

import stepwell
from stepwell import pipeline, reference
from stepwell.api import prepare
from stepwell.dialects import func
from stepwell.frontends.sources import Text
from stepwell.ir import Context

MAPS, *PARTS = (Path(__file__).parent / "edges.mlir").read_text().split("// -----\n")
PROGRAMS = {re.search(r"// (\w+)", part)[1]: MAPS + part for part in PARTS}
REFUSALS = {name: found[1] for name, text in PROGRAMS.items() if (found := re.search(r"// REFUSED: (.*)", text))}


def compare(name):
    text, rng = PROGRAMS[name], np.random.default_rng(0)
    settings = {"tolerance": 1e-5}
    settings |= dict(item.split("=") for found in re.findall(r"// VALUES:(.*)", text) for item in found.split())
    module = prepare.parse(Text(name, text))
    types = next(filter(func.is_public, func.functions(module)))["function_type"].inputs

    def draw(position):
        return random_values(types[position], rng, settings)[0]

    bound = {position: draw(position) for position in map(int, re.findall(r"\d+", settings.get("bind", "")))}
    compiled = stepwell.compile(text, bind=bound, threads=2, quantize_activations=settings.get("activations"))
    for _ in range(4):
        arrays = [bound[position].copy() if position in bound else draw(position) for position in range(len(types))]
        given = {position: array.copy() for position, array in enumerate(arrays) if position not in bound}
        found, expected = compiled(*given.values()), reference.run(module, arrays)
        found = () if found is None else found if isinstance(found, tuple) else (found,)
        for result, value in zip(found, expected, strict=True):
            assert_same(result, value, settings, name)
        for position, array in given.items() if "tf.aliasing_output" not in text else ():
            assert_same(array, arrays[position], settings, f"argument {position}")


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in REFUSALS])
def test_native_code_gives_the_reference_values(name):
    compare(name)


@pytest.mark.parametrize("name", REFUSALS)
def test_what_cannot_be_compiled_rightly_is_refused(name):
    with pytest.raises(stepwell.StepwellError, match=REFUSALS[name]):
        compare(name)


def test_iterations_that_share_a_place_for_their_scratch_never_go_to_the_pool():
    def uses_pool(name):
        return "%parallel" in pipeline.text(prepare.parse(Text(name, PROGRAMS[name])), Context(), "llvm")

    assert uses_pool("a_loop_inside_a_forall")
    assert not uses_pool("each_iteration_of_a_forall_has_its_own_scratch")
