"""The pipeline flattens the width and channels of narrow depthwise convolutions, and says why when it does not."""

import re

import pytest
from vector.support import assert_same, check_native, interpreted, load, random_arguments

from stepwell import pipeline
from stepwell.dialects.func import functions
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.ir import Context, to_text
from stepwell.target import resolve


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def from_linalg(width, channels, taps, element="i8", wide=None, batch=1, dilation=1, stride=1, fill=True):
    count = (width - (taps - 1) * dilation - 1) // stride + 1
    image, kernel = tensor([batch, width, channels], element), tensor([taps, channels], element)
    out = tensor([batch, count, channels], wide or element)
    return f"""func.func @main(%x: {image}, %k: {kernel}, %given: {out}, %s: {wide or element}) -> {out} {{
      %filled = linalg.fill ins(%s : {wide or element}) outs(%given : {out}) -> {out}
      %r = linalg.depthwise_conv_1d_nwc_wc
          {{dilations = dense<{dilation}> : vector<1xi64>, strides = dense<{stride}> : vector<1xi64>}}
          ins(%x, %k : {image}, {kernel}) outs({"%filled" if fill else "%given"} : {out}) -> {out}
      return %r : {out}
    }}"""


def from_stablehlo(size, channels, window, element="i8", pad=0, epilogue=False):
    axes = ", ".join(map(str, range(len(size))))
    image, kernel = tensor([2, *size, channels], element), tensor([*window, 1, channels], element)
    out = tensor([2, *(n + 2 * pad - k + 1 for n, k in zip(size, window, strict=True)), channels], element)
    bias = tensor([channels], element)
    return f"""func.func @main(%x: {image}, %k: {kernel}, %bias: {bias}) -> {out} {{
      %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, {axes}, f]x[{axes}, i, o]->[b, {axes}, f],
          window = {{pad = {[[pad, pad]] * len(size)}}}
          {{batch_group_count = 1 : i64, feature_group_count = {channels} : i64}} : ({image}, {kernel}) -> {out}
      %1 = stablehlo.broadcast_in_dim %bias, dims = [{len(size) + 1}] : ({bias}) -> {out}
      %2 = stablehlo.add %0, %1 : {out}
      %3 = stablehlo.abs %2 : {out}
      return {"%3" if epilogue else "%0"} : {out}
    }}"""


def is_flat(module):
    schedules = [function[SCHEDULE] for function in functions(module) if function[SCHEDULE]]
    return any(len(sweep.lanes) == 2 for schedule in schedules for sweep in schedule.sweeps)


def lowered(text, cpu="avx2"):
    module, context = load(text), Context(resolve("x86_64", cpu), remarks=[])
    pipeline.lower(module, context, "vector")
    return module, [remark.reason for remark in context.remarks if remark.rewrite == "vectorize_narrow_depthwise"]


NARROW = {
    "one tap": from_linalg(8, 3, 1, fill=False),
    "one tap from a scalar": from_linalg(70, 3, 1),
    "one tap, in tiles": from_linalg(70, 3, 1, fill=False),
    "shorter than a tile": from_linalg(9, 3, 2),
    "a short last tile": from_linalg(107, 3, 5, batch=3),
    "accumulating": from_linalg(107, 2, 3, fill=False),
    "widening and dilated": from_linalg(75, 5, 3, wide="i32", dilation=4),
    "floats": from_linalg(50, 7, 4, "f32"),
    "many taps": from_linalg(90, 3, 20, "i16"),
    "stablehlo": from_stablehlo([100], 3, [5]),
    "padded, with an epilogue": from_stablehlo([45], 3, [3], "f32", pad=1, epilogue=True),
    "two dimensions": from_stablehlo([6, 41], 3, [3, 2], "i16", epilogue=True),
    "threaded": from_stablehlo([40001], 3, [5], epilogue=True),
}


@pytest.mark.parametrize("name", NARROW)
def test_native_code_matches_the_reference(name):
    module, reasons = lowered(NARROW[name])
    assert reasons == ([] if name.startswith("one tap") else [None])  # One tap is elementwise.
    assert is_flat(module)
    assert bool(module.walk("scf.forall")) == (name == "threaded")
    check_native(NARROW[name], seeds=1)


@pytest.mark.parametrize("cpu", ["baseline", "avx512"])
def test_other_vector_widths_keep_the_values(cpu):
    text = NARROW["two dimensions"]
    module, reasons = lowered(text, cpu)
    assert reasons == [None]
    arguments = random_arguments(load(text))
    assert_same(interpreted(module, arguments), interpreted(load(text), arguments))


def test_one_tap_ends_in_plain_reads_multiply_add_and_write():
    text = to_text(lowered(NARROW["one tap"])[0])
    on_all_lanes = re.findall(r"(\w+\.\w+) .*vector<24xi8>$", text, re.MULTILINE)
    assert on_all_lanes == ["vector.load", "vector.load", "arith.muli", "arith.addi", "vector.store"]


def test_accumulators_start_in_registers_and_the_filter_is_read_once():
    module, _ = lowered(from_stablehlo([100], 3, [5]))
    (store,) = module.walk("vector.store")
    in_loop = [op.name for op in store.parent if op.name in ("vector.load", "vector.store")]
    assert in_loop == ["vector.load"] * 5 + ["vector.store"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [(from_linalg(20, 32, 3), "32 channels fill a vector"), (from_linalg(41, 3, 3, stride=2), "not contiguous")],
    ids=["wide", "strided"],
)
def test_declines_with_a_reason(text, reason):
    module, (found,) = lowered(text)
    assert reason in found
    assert not is_flat(module)
    check_native(text, seeds=1)
