"""The vector and transform dialects print what upstream prints, and refuse invalid ops with a place."""

import re
import subprocess
from pathlib import Path

import pytest
from vector.support import IREE_OPT, load

from stepwell.errors import VerifyError
from stepwell.ir import to_text

EVERY_OP = (Path(__file__).parent / "syntax.mlir").read_text()


@pytest.mark.parametrize("generic", [False, True])
def test_text_reads_back(generic):
    assert to_text(load(to_text(load(EVERY_OP), generic=generic))) == EVERY_OP


@pytest.mark.skipif(IREE_OPT is None, reason="needs iree-opt")
@pytest.mark.parametrize("generic", [False, True])
def test_upstream_reads_it_and_prints_the_same(generic):
    text = to_text(load(EVERY_OP), generic=generic)
    printed = subprocess.run([IREE_OPT], input=text, text=True, capture_output=True, check=True).stdout
    assert printed.split("named_sequence")[0] == EVERY_OP.split("named_sequence")[0]
    assert to_text(load(printed)) == EVERY_OP


ARGUMENTS = (
    "%m: memref<8x8xf32>, %t: tensor<8x8xf32>, %gaps: memref<8xf32, strided<[2]>>, %i: index, %s: f32, "
    "%v: vector<4xf32>, %w: vector<4x2xf32>, %k: vector<4xi1>, %n: vector<4xi32>, %sv: vector<[4]xf32>"
)
MATVEC = "indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]"
INVALID = """
vector.broadcast %v : vector<4xf32> to vector<4x2xf32> | cannot stretch
vector.broadcast %sv : vector<[4]xf32> to vector<4xf32> | cannot stretch
vector.broadcast %s : f32 to f32 | to be a vector
vector.shape_cast %sv : vector<[4]xf32> to vector<4xf32> | number of scalable dimensions
vector.shape_cast %w : vector<4x2xf32> to vector<7xf32> | must keep the elements
vector.bitcast %w : vector<4x2xf32> to vector<2x2xf64> | bits of each row
vector.extract %v[4] : f32 from vector<4xf32> | outside a dimension of 4
vector.extract %v[0, 0] : f32 from vector<4xf32> | position of 2 indices
vector.extract %w[0] : f32 from vector<4x2xf32> | to be vector<2xf32>
vector.extract %v[%s] : f32 from vector<4xf32> | indices to be index
vector.insert %v, %w[0] : vector<4xf32> into vector<4x2xf32> | to be vector<2xf32>
vector.extract_strided_slice %v offsets = [3], sizes = [2], strides = [1] : vector<4xf32> to vector<2xf32> | outside
vector.extract_strided_slice %v offsets = [0], sizes = [2], strides = [2] : vector<4xf32> to vector<2xf32> | strides
vector.extract_strided_slice %v offsets = [0] : vector<4xf32> to vector<2xf32> | requires the attribute
vector.insert_strided_slice %v, %w offsets = [0, 0], strides = [1] : vector<4xf32> into vector<4x2xf32> | outside
vector.shuffle %v, %v [8] : vector<4xf32>, vector<4xf32> | positions below 8
vector.shuffle %v, %w [0] : vector<4xf32>, vector<4x2xf32> | first size alone
vector.shuffle %sv, %sv [0] : vector<[4]xf32>, vector<[4]xf32> | scalable
vector.transpose %w, [0, 0] : vector<4x2xf32> to vector<4x4xf32> | a permutation of 2
vector.from_elements %s : vector<2xf32> | has 1 elements
vector.create_mask %i : vector<2x2xi1> | expects 2 indices
vector.constant_mask [5] : vector<4xi1> | size 5 for a dimension of 4
vector.constant_mask [2] : vector<[4]xi1> | all of a scalable dimension
vector.step : vector<2x2xindex> | 1-D vector
vector.load %m[%i] : memref<8x8xf32>, vector<4xf32> | expects 2 indices
vector.load %m[%i, %i] : memref<8x8xf32>, vector<4xi32> | a vector of f32
vector.load %t[%i, %i] : tensor<8x8xf32>, vector<4xf32> | expects a memref
vector.load %gaps[%i] : memref<8xf32, strided<[2]>>, vector<4xf32> | a stride of 1
vector.transfer_read %m[%i, %i], %i : memref<8x8xf32>, vector<4xf32> | padding to be f32
vector.transfer_read %m[%i, %i], %s, %k : memref<8x8xf32>, vector<4x2xf32> | mask to be vector<4x2xi1>
vector.transfer_read %m[%i, %i], %s {in_bounds = [true]} : memref<8x8xf32>, vector<4x2xf32> | 2 in_bounds
vector.transfer_write %v, %m[%i, %i] {permutation_map = affine_map<(a, b) -> (0)>} : V, memref<8x8xf32> | of its own
vector.reduction <xor>, %v : vector<4xf32> into f32 | cannot combine f32 by 'xor'
vector.reduction <add>, %w : vector<4x2xf32> into f32 | rank 0 or 1
vector.multi_reduction <add>, %w, %v [0] : vector<4x2xf32> to vector<4xf32> | to be vector<2xf32>
vector.multi_reduction <add>, %w, %v [2] : vector<4x2xf32> to vector<4xf32> | distinct dimensions
vector.contract {MATVEC, iterator_types = ["parallel", "reduction"]} %w, %v, %v : W, V into V | the sizes 2 and 4
vector.outerproduct %v, %v, %w : vector<4xf32>, vector<4xf32> | accumulator to be vector<4x4xf32>
vector.fma %n, %n, %n : vector<4xi32> | expects floats
vector.mask %k { vector.fma %v, %v, %v : vector<4xf32> } : vector<4xi1> -> vector<4xf32> | cannot mask
vector.mask %k { vector.multi_reduction <add>, %w, %v [1] : W to V } : vector<4xi1> -> V | mask to be vector<4x2xi1>
"""


@pytest.mark.parametrize(("line", "message"), [row.split(" | ") for row in INVALID.strip().splitlines()])
def test_invalid_op_is_refused(line, message):
    spelled = {"MATVEC": MATVEC, "W": "vector<4x2xf32>", "V": "vector<4xf32>"}
    line = re.sub(r"\b[A-Z]+\b", lambda found: spelled[found[0]], line)
    with pytest.raises(VerifyError, match=re.escape(message)) as caught:
        load(f"func.func @f({ARGUMENTS}) {{\n{line}\nreturn\n}}")
    assert caught.value.location.line == 2
