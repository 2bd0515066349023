"""Operations, the verifier and the rewriter."""

import random

import pytest

import stepwell.dialects  # noqa: F401
from stepwell import ir
from stepwell.errors import VerifyError
from stepwell.ir import Declined, apply_rewrites, parse, rewrite, to_text, verify


def function(body, results="i32"):
    return parse(f"func.func @f(%x: i32, %c: i1, %m: memref<i32>) -> ({results}) {{\n{body}\n}}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%0 = arith.addi %x, %x : i32", "does not end in a terminator"),
        ("return %x : i32\nreturn %x : i32", "must be the last op"),
        ("return %c : i1", r"returns \(i1\)"),
        ("%0 = arith.addi %1, %x : i32\n%1 = arith.addi %x, %x : i32\nreturn %0 : i32", "where it is not defined"),
        (
            "cf.cond_br %c, ^a, ^b\n^a:\n%0 = arith.addi %x, %x : i32\ncf.br ^b\n^b:\nreturn %0 : i32",
            "where it is not defined",
        ),
        ('%0 = "arith.addi"(%x) : (i32) -> i32\nreturn %0 : i32', r"expects the operands \(lhs, rhs\), but has 1"),
        ('%0 = "arith.cmpi"(%x, %x) : (i32, i32) -> i1\nreturn %x : i32', "requires the attribute 'predicate'"),
        ("%0 = call @g() : () -> i32\nreturn %0 : i32", "@g, which is not a function"),
    ],
)
def test_the_verifier_refuses(body, message):
    with pytest.raises(VerifyError, match=message):
        verify(function(body))


def test_a_clone_is_equal_and_apart():
    module = function("cf.cond_br %c, ^a(%x : i32), ^b\n^a(%y: i32):\nreturn %y : i32\n^b:\ncf.br ^a(%x : i32)")
    text, copy = to_text(module), module.clone()
    module.body.first.erase()
    verify(copy)
    assert to_text(copy) == text


def test_only_ops_without_effects_die():
    module = function("""
      %0 = memref.load %m[] : memref<i32>
      %1 = arith.addi %0, %0 : i32
      scf.if %c { %2 = arith.muli %x, %x : i32 }
      scf.if %c { memref.store %x, %m[] : memref<i32> }
      %3 = "test.unknown"() : () -> i32
      return %x : i32""")
    ir.erase_dead(module)
    assert [op.name for op in module.body.first.body] == ["scf.if", "test.unknown", "func.return"]


@rewrite("arith.subi")
def subtract_self(op, b):
    return b.constant(0, op.result.type) if op.operands[0] is op.operands[1] else Declined("the operands differ")


@rewrite("arith.addi")
def add_zero(op, b):
    return op.operands[0] if ir.splat_of(op.operands[1]) == 0 else None


def test_rewrites_feed_each_other_and_leave_remarks():
    module = function("""%0 = arith.subi %x, %x : i32
      %1 = arith.addi %x, %0 : i32
      %2 = arith.subi %x, %1 : i32
      %3 = arith.subi %2, %x : i32
      return %3 : i32""")
    context = ir.Context(remarks=[])
    apply_rewrites(module, [subtract_self, add_zero], context)
    verify(module)
    assert [op.name for op in module.body.first.body] == ["arith.constant", "arith.subi", "func.return"]
    assert [(remark.rewrite, remark.location.line, remark.reason) for remark in context.remarks] == [
        ("subtract_self", 2, None),
        ("add_zero", 3, None),
        ("subtract_self", 4, None),
        ("subtract_self", 5, "the operands differ"),
    ]


def test_a_long_chain_needs_no_recursion():
    chain = "\n".join(f"%{i + 1} = arith.addi %{i}, %zero : i32" for i in range(5000))
    module = function(f"%zero = arith.constant 0 : i32\n%0 = arith.muli %x, %x : i32\n{chain}\nreturn %5000 : i32")
    verify(module.clone())
    apply_rewrites(module, [add_zero], ir.Context())
    assert [op.name for op in module.body.first.body] == ["arith.muli", "func.return"]


def test_an_op_is_verified_unless_it_is_like_an_earlier_one_in_every_way():
    line = "%{} = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>\n"
    module = parse(f"func.func @f(%x: tensor<2x3xf32>) {{\n{''.join(map(line.format, 'abcd'))}return\n}}")
    verify(module)
    module.walk("stablehlo.transpose")[2].attributes["permutation"] = (0, 1)
    with pytest.raises(VerifyError, match=":4:"):
        verify(module)


def test_lookup_follows_changes_to_the_module():
    module = parse("func.func private @a()\nfunc.func private @b()")
    a, b = module.body.ops
    assert (a.lookup("b", "func.func"), a.lookup("b", "memref.global")) == (b, None)
    b.attributes["sym_name"] = "c"
    assert (a.lookup("b", "func.func"), a.lookup("c", "func.func")) == (None, b)
    b.erase()
    assert a.lookup("c", "func.func") is None


def test_uses_follow_replacements_and_an_earlier_list_of_operands_stays():
    choose, values = random.Random(0), ir.Block([ir.types.i32] * 6).arguments
    expected = choose.choices(values, k=8)
    op = ir.Operation("test.op", expected)
    for step in range(300):
        old, new = choose.choice(expected), choose.choice(values)
        earlier, as_it_was = op.operands, expected
        if step % 7:
            old.replace_uses(new)
            expected = [new if value is old else value for value in expected]
        else:
            op.set_operands(expected := choose.choices(values, k=8))
        assert (op.operands, earlier) == (expected, as_it_was)
        assert {value for value in values if op in value.uses} == set(expected)
