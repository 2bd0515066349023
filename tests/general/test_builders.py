"""Scalar formulas and index arithmetic, built into a function and run on the reference."""

import numpy as np
import pytest

from stepwell import reference
from stepwell.builders import indices, scalar_loops
from stepwell.builders.formulas import Scalar, select
from stepwell.dialects import func
from stepwell.ir import Block, Builder, Operation, Region, verify
from stepwell.ir.types import index


def run(fill, *numbers):
    """The results of a function whose body is `fill(builder, *index arguments)`, and the names of its ops."""
    module, b = Operation("builtin.module", regions=[Region(Block())]), Builder(Block([index] * len(numbers)))
    results = scalar_loops.values(b, *fill(b, *b.block.arguments))
    b.op("func.return", results)
    func.new_function(Builder(module.body), "main", b.block, [result.type for result in results])
    verify(module)
    return [int(x) for x in reference.run(module, [np.int64(n) for n in numbers])], [op.name for op in b.block]


def test_index_value_folds_all_that_is_constant():
    def fill(b, i, j):
        return [indices.index_value(b, [(i, 1), (j, 0), (b.constant(2), 10), (3, 100)], 4000)]

    results, names = run(fill, 7, 9)
    assert results == [4327]
    assert [name for name in names if name != "arith.constant"] == ["arith.addi", "func.return"]


@pytest.mark.parametrize("point", [(0, 0, 0), (1, 2, 3), (7, 2, 4)])
def test_unravel_undoes_ravel(point):
    def fill(b, *position):
        sizes = [b.constant(3), b.constant(5)]
        flat = indices.ravel(b, position, sizes)
        return [flat, *indices.unravel(b, flat, sizes)]

    assert run(fill, *point)[0] == [np.ravel_multi_index(point, (8, 3, 5)), *point]


def test_a_constant_made_in_a_loop_is_not_used_after_it():
    def fill(b, value):
        x = Scalar.of(b, value)
        (total,) = scalar_loops.loop(b, 0, 4, [0], lambda i, total: [(x * 5 + i + total).value])
        return [select(x < 5, 5 - x, total), (x * 5).at_most(total)]

    assert run(fill, 7)[0] == [146, 35]
