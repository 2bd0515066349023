"""Affine loops, `linalg.pack` and `linalg.unpack`, compiled from their text."""

from pathlib import Path

import numpy as np
import pytest
from trials import random_values

import stepwell
from stepwell import ir
from stepwell.dialects import func

FOLDER = Path(__file__).parents[1] / "filecheck" / "general"


@pytest.mark.parametrize("name", ["lower-affine", "lower-packs"])
def test_native_code_matches_the_reference(name):
    text = (FOLDER / f"{name}.mlir").read_text()
    module, rng = stepwell.compile(text), np.random.default_rng(0)
    for function in func.functions(ir.parse(text)):
        arrays = [array for type_ in function["function_type"].inputs for array in random_values(type_, rng, {})]
        copies = [array.copy() for array in arrays]
        expected = stepwell.interpret(text, *copies, function=function["sym_name"])
        np.testing.assert_equal([module[function["sym_name"]](*arrays), arrays], [expected, copies])


@pytest.mark.parametrize(("rows", "columns"), [(8, 6), (5, 7), (1, 1), (0, 4)])
def test_a_matrix_of_any_shape_is_packed_and_unpacked(rows, columns):
    layout = "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [4, 3]"
    plain, packed = "tensor<?x?xi32>", "tensor<?x?x4x3xi32>"
    module = stepwell.compile(f"""
    func.func @main(%x: {plain}, %dest: {packed}) -> ({packed}, {plain}) {{
      %z = arith.constant -1 : i32
      %p = linalg.pack %x padding_value(%z : i32) {layout} into %dest : {plain} -> {packed}
      %u = linalg.unpack %p {layout} into %x : {packed} -> {plain}
      return %p, %u : {packed}, {plain}
    }}""")
    x = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    padded = np.pad(x, [(0, -rows % 4), (0, -columns % 3)], constant_values=-1)
    tiles = padded.reshape(padded.shape[0] // 4, 4, padded.shape[1] // 3, 3).transpose(2, 0, 1, 3)
    np.testing.assert_equal(module(x, np.zeros_like(tiles)), (tiles, x))
    with pytest.raises(stepwell.StepwellError):
        module(np.zeros((rows + 8, columns), np.int32), tiles)


def test_an_affine_subscript_stays_in_its_buffer():
    module = stepwell.compile("""
    func.func @main(%m: memref<4xi32>, %n: index) {
      affine.for %i = 0 to %n {
        %x = arith.index_cast %i : index to i32
        affine.store %x, %m[%i * 2] : memref<4xi32>
      }
      return
    }""")
    memory = np.full(12, -1, np.int32)
    module(memory[:4], 5)
    assert memory.tolist() == [0, -1, 1, 4] + [-1] * 8
