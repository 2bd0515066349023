"""The parser and the printer."""

import gc
import weakref

import numpy as np
import pytest

import stepwell.dialects  # noqa: F401
from stepwell.errors import ParseError
from stepwell.ir import parse, to_text
from stepwell.ir.scanner import MAX_NESTING


def attribute(text):
    return parse(f'"test.op"() {{a = {text}}} : () -> ()').body.first["a"]


@pytest.mark.parametrize(
    "text",
    [
        "tensor<?x4xui8>",
        "tensor<complex<f64>>",
        "memref<4x?xf8E4M3FN, strided<[?, 2], offset: ?>>",
        "vector<2x[4]xi1>",
        "tuple<i4, !stablehlo.token>",
        "(index) -> (bf16, tf32)",
        "-128 : i8",
        "0xFF800000 : f32",
        "-0.000000e+00 : f16",
        "0.100000009 : f32",
        r'"a\22b\0A\C3\A9"',
        "[1, [true], {k, z = @name}]",
        '@"two words"',
        "array<i32: 1, -2>",
        "dense<[[1, 2], [3, -4]]> : tensor<2x2xi4>",
        "dense<(1.000000e+00,-2.000000e+00)> : tensor<1000000000xcomplex<f32>>",
        "dense<> : tensor<0xf32>",
        "#some.thing<a -> [b]>",
    ],
)
def test_attributes_and_types_print_as_they_were_written(text):
    assert f"{{a = {text}}}" in to_text(parse(f'"test.op"() {{a = {text}}} : () -> ()'))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<0xFF800000> : tensor<2xf32>", [-np.inf, -np.inf]),
        ('dense<"0x0000803F000000C0"> : tensor<2xf32>', [1, -2]),
        ("dense<[255, 1]> : tensor<2xi8>", [-1, 1]),
        ("dense<[255, 1]> : tensor<2xui8>", [255, 1]),
    ],
)
def test_constants_hold_their_values(text, expected):
    assert attribute(text).array.tolist() == expected


def test_every_f16_survives_printing():
    values = np.arange(1 << 16, dtype=np.uint16)[::97].view(np.float16)
    for part in np.array_split(values, 8):
        printed = to_text(
            parse(f'"test.op"() {{a = dense<"0x{part.tobytes().hex()}"> : tensor<{len(part)}xf16>}} : () -> ()')
        )
        assert parse(printed).body.first["a"].array.tobytes() == part.tobytes()


def test_a_resource_is_read_from_the_end_of_the_file_and_printed_there():
    text = """%0 = arith.constant dense_resource<w> : tensor<2xi16>
    {-# dialect_resources: {builtin: {w: "0x020000000100FFFF"}} #-}"""
    assert parse(to_text(parse(text))).body.first["value"].array.tolist() == [1, -1]


def test_affine_maps_are_kept_in_one_form():
    map_ = attribute("affine_map<(i, j)[n] -> (j + 2 * (i - j) + j, (4 * i + 9) floordiv 2, i mod 3 - n)>")
    assert str(map_) == "(d0, d1)[s0] -> (d0 * 2, d0 * 2 + 4, -s0 + d0 mod 3)"
    assert map_.evaluate([-4, 100], [1]) == [-8, -4, 1]


def test_a_block_may_use_what_a_later_block_defines():
    module = parse("""func.func @f() -> i32 {
      cf.br ^second
    ^first:
      return %x : i32
    ^second:
      %x = arith.constant 1 : i32
      cf.br ^first
    }""")
    assert module.walk("func.return")[0].operands == module.walk("arith.constant")[0].results


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("%0 = arith.addi %x, %y : i32", 21, "%y is not defined"),
        ("%x = arith.addi %x, %x : i32", 1, "%x is defined twice"),
        ("%0 = arith.plus %x, %x : i32", 6, "unknown op 'arith.plus'"),
        ("%0 = arith.addi %x %x : i32", 20, "expected ',', found '%x'"),
        ("%0 = arith.extsi %x : i8 to i64", 23, "written as i8, but the value is i32"),
        ("%0 = arith.constant 300 : i8", 21, "300 is not a value of type i8"),
        ("%0 = arith.constant dense<[1, 2]> : tensor<3xi8>", 27, "has 3 elements, but the constant has 2"),
        ("%0 = tensor.empty() : tensor<*xf32>", 30, "needs a known rank"),
        ("cf.br ^nowhere", 7, "^nowhere is not defined"),
    ],
)
def test_an_error_points_at_its_place(line, column, message):
    with pytest.raises(ParseError) as caught:
        parse(f"func.func @f(%x: i32) {{\n{line}\nreturn }}", "f.mlir")
    head, excerpt, caret = str(caught.value).split("\n")
    assert head.startswith(f"f.mlir:2:{column}: ")
    assert message in head
    assert (excerpt, caret) == (line, " " * (column - 1) + "^")


def test_an_error_names_the_line_that_was_traced():
    op = parse('"test.op"() : () -> () loc(#a)\n#a = loc("dot"(#b))\n#b = loc("model.py":12:4 to :9)').body.first
    assert str(op.error("is wrong")).endswith("traced from model.py:12")


def test_nesting_is_limited():
    assert attribute("[" * 20 + "]" * 20)
    with pytest.raises(ParseError, match=f"more than {MAX_NESTING} deep"):
        attribute("[" * 10_000)


@pytest.mark.parametrize(
    ("first", "following", "message"),
    [
        ("#a0 = [1]", "#a{1} = [#a{0}]", "nested more than 64 deep"),
        ("!a0 = f32", "!a{1} = tuple<!a{0}>", "nested more than 64 deep"),
        ("!a0 = f32", "!a{1} = tuple<!a{0}, !a{0}>", "stands for more than"),
    ],
)
def test_aliases_count_as_if_written_out(first, following, message):
    lines = [first, *(following.format(i, i + 1) for i in range(100))]
    assert parse("\n".join(lines[:10])).name == "builtin.module"
    with pytest.raises(ParseError, match=message):
        parse("\n".join(lines))


def test_a_type_lasts_only_while_it_is_used():
    module = parse("func.func private @f(tensor<123x457xf32>)")
    type_ = weakref.ref(module.body.first["function_type"].inputs[0])
    assert type_() is parse("func.func private @g(tensor<123x457xf32>)").body.first["function_type"].inputs[0]
    del module
    gc.collect()
    assert type_() is None


def lines_of(*lines):
    head = "func.func @f(%x: tensor<2xi32>, %y: tensor<2xi32>, %z: tensor<2xf32>) {"
    return "\n".join([head, *lines, "%end = arith.constant 0 : i32", "return", "}"])


def test_a_repeated_line_has_its_own_operands_attributes_and_location():
    line = '%{} = stablehlo.subtract {} {{note = "n"}} : tensor<2xi32>{}'
    text = lines_of(
        line.format("a", "%x, %y", ' loc("first")'),
        line.format("long", "%y, %a", ' loc("second")'),
        line.format("c", "%long, %long", ""),
        line.format("d", "%c, %x", ""),
    )
    body = parse(text).body.first.body
    (x, y, _), (a, b, c, d, *_) = body.arguments, body.ops
    assert [op.operands for op in (a, b, c, d)] == [[x, y], [y, a.result], [b.result] * 2, [c.result, x]]
    places = [(op.location.line, op.location.column, op.location.name) for op in (a, b, c, d)]
    assert places == [(2, 6, "first"), (3, 9, "second"), (4, 6, None), (5, 6, None)]
    assert a.attributes == b.attributes
    assert a.attributes is not b.attributes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%b = stablehlo.abs %z : tensor<2xi32>", "the value is tensor<2xf32>"),
        ("%b = stablehlo.abs %w : tensor<2xi32>", "%w is not defined"),
        ("%a = stablehlo.abs %y : tensor<2xi32>", "%a is defined twice"),
    ],
)
def test_a_repeated_line_is_still_checked(line, message):
    with pytest.raises(ParseError, match=rf":3:.*{message}"):
        parse(lines_of("%a = stablehlo.abs %x : tensor<2xi32>", line))


def test_lines_that_only_look_alike_are_not_copied():
    line = '%{} = "test.op"() {{note = "{}"}} : () -> i32'
    notes = ["%x", "%y", "a loc(1)", "a loc(2)"]
    text = lines_of(*(line.format(f"v{number}", note) for number, note in enumerate(notes)))
    assert [op["note"] for op in parse(text).walk("test.op")] == notes
