"""Four bits of a word, as a float. On AVX-512 that is a lookup."""

import numpy as np
import pytest

import stepwell

WORDS = np.random.default_rng(0).integers(-(2**31), 2**31, 16).astype(np.int32)
NUMPY = {"shli": np.left_shift, "shrsi": np.right_shift, "andi": np.bitwise_and, "addi": np.add}


@pytest.mark.parametrize(
    ("steps", "is_lookup"),
    [
        ([("shli", 12), ("shrsi", 28)], True),
        ([("shrsi", 28)], True),
        ([("shrsi", 9), ("andi", 15)], True),
        ([("andi", 15), ("addi", -3)], True),
        ([("shli", 30), ("shrsi", 28)], False),
        ([("shli", 12), ("shrsi", 27)], False),
        ([("andi", 31)], False),
        ([("andi", 15), ("addi", 2**31 - 8)], False),
    ],
    ids=str,
)
def test_a_field_is_converted(steps, is_lookup):
    lines, expected = [], WORDS
    for at, (name, number) in enumerate(steps):
        lines.append(f"%c{at} = arith.constant dense<{number}> : vector<16xi32>")
        lines.append(f"%v{at + 1} = arith.{name} %v{at}, %c{at} : vector<16xi32>")
        expected = NUMPY[name](expected, np.int32(number))
    text = f"""func.func @main(%x: memref<16xi32>, %y: memref<16xf32>) {{
      %at = arith.constant 0 : index
      %v0 = vector.load %x[%at] : memref<16xi32>, vector<16xi32>
      {" ".join(lines)}
      %floats = arith.sitofp %v{len(steps)} : vector<16xi32> to vector<16xf32>
      vector.store %floats, %y[%at] : memref<16xf32>, vector<16xf32>
      return
    }}"""
    stepwell.compile(text)(WORDS, found := np.zeros(16, np.float32))
    assert np.array_equal(found, expected.astype(np.float32))
    assert ("vperm" in stepwell.compile(text, target="x86_64", cpu="avx512").ir("asm")) == is_lookup
