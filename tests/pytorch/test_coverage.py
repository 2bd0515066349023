"""Ops that torch-mlir lacks, which stepwell decomposes or builds itself. All compile under `strict`."""

import math

import pytest
import torch
from pytorch.support import STRICT, compare, compare_gradients, export
from torch import linalg, nn
from torch.nn import functional

import stepwell

aten = torch.ops.aten
LOOSE = {"rtol": 1e-4, "atol": 1e-4}
"""For long chains of f32 arithmetic, which eager mode does in another order."""


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
@torch.no_grad()
def test_the_fused_encoder_layer(options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    compare(lambda x: layer(x, src_key_padding_mask=padding if options else None), torch.randn(2, 5, 8))


@torch.no_grad()
def test_fused_attention():
    layer, future = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.ones(5, 5, dtype=torch.bool).triu(1)
    weights = layer.in_proj_weight, torch.randn(24), layer.out_proj.weight, torch.randn(8)

    def function(x, y):
        fused = aten._native_multi_head_attention(x, y, y, 8, 2, *weights, future, True, False, 0)
        return *fused, *layer(x, x, x, key_padding_mask=future[2:4])

    compare(function, torch.randn(2, 5, 8), torch.randn(2, 5, 8))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags_and_their_gradients(mode):
    indices, offsets = torch.tensor([1, 2, 4, 5, 4, 3, 2, 0]), torch.tensor([0, 3, 3, 7, 8])
    options = {"per_sample_weights": torch.rand(8)} if mode == "sum" else {"padding_idx": 0}
    options |= {"mode": mode, "include_last_offset": mode == "mean"}
    compare_gradients(lambda table: functional.embedding_bag(indices, table, offsets, **options), torch.randn(6, 3))


def branches_and_loops(x):
    def halve(count, y):
        return count + 1, torch.cond(y.sum() > 0, lambda y: y / 2 + x * 0.01, lambda y: -y, (y,))

    return torch.while_loop(lambda count, y: y.abs().max() > 1, halve, (torch.tensor(0), x * 3))


def test_cond_and_while_loop():
    x = torch.tensor([[4.0, -1], [2, 9]])
    compiled = torch.compile(branches_and_loops, backend="stepwell", options=STRICT, fullgraph=True)
    exported = stepwell.compile(export(branches_and_loops, x))
    for each, count in ((x, 5), (-x, 6), (x / 100, 0)):
        steps, y = 0, each * 3
        while y.abs().max() > 1:
            steps, y = steps + 1, y / 2 + each * 0.01 if y.sum() > 0 else -y
        assert steps >= count
        torch.testing.assert_close(compiled(each), (torch.tensor(steps), y))
        torch.testing.assert_close(tuple(map(torch.as_tensor, exported(each))), (torch.tensor(steps), y))


def test_fourier_transforms():
    def function(x):
        z = torch.fft.rfft2(x, norm="ortho")
        window = torch.hann_window(8)
        spectrum = torch.stft(x.flatten(), 8, 4, window=window, return_complex=True)
        others = torch.fft.fft(x, dim=0), torch.fft.ifft(z, 7), torch.fft.irfft2(z * z.conj(), x.shape)
        return z, *others, spectrum.abs(), (z + 1j).angle()

    compare(function, torch.randn(5, 6), **LOOSE)


def test_order_statistics_and_searches():
    def function(x, bounds):
        medians = *x.median(1), *x.nanmedian(1, keepdim=True), x[0].median(), *x.cummax(1)
        places = torch.searchsorted(bounds, x), torch.searchsorted(bounds, x, right=True), torch.bucketize(x, bounds)
        return *medians, *places, x.masked_scatter(x > 1, bounds.repeat(3)), x.cumprod(1)

    x = torch.tensor([[3, 1, 1, 2, 0, 1], [2, math.nan, -1, math.inf, 5, 2]])
    compare(function, x, torch.tensor([0.0, 1, 1, 2, 4]))


def test_masked_scatter_needs_enough_elements():
    with pytest.raises(stepwell.StepwellError, match="too few"):
        compare(lambda x: x.masked_scatter(x > 0, x[:2]), torch.ones(3))


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_distances_and_their_gradients(p):
    compare_gradients(lambda x, y: torch.cdist(x, y, p), torch.randn(2, 3, 4), torch.randn(1, 5, 4))


def test_solves_and_factorizations():
    def function(a, y):
        factor = linalg.cholesky(a @ a.mT + 1)
        solved = linalg.solve(a, y), torch.cholesky_solve(y, factor)
        return factor, *solved, linalg.det(a), *linalg.lu(y), linalg.cholesky_ex(a.flip(-1)).info

    compare(function, (torch.randn(2, 4, 4) + 4 * torch.eye(4)).flip(-1), torch.randn(2, 4, 3), **LOOSE)


def test_factorizations_that_call_lapack():
    def function(a):
        (u, s, vh), (values, vectors) = linalg.svd(a, full_matrices=False), linalg.eigh(a.mT @ a)
        return s, u * s[:, None] @ vh, values, vectors.abs(), *linalg.qr(a, "complete")

    compare(function, torch.randn(2, 5, 3), **LOOSE)


def test_a_singular_matrix_is_an_error():
    compiled = torch.compile(lambda a: linalg.inv(a), backend="stepwell", options=STRICT)
    assert compiled(2 * torch.eye(2)).tolist() == [[0.5, 0], [0, 0.5]]
    with pytest.raises(stepwell.StepwellError, match="singular"):
        compiled(torch.ones(2, 2))


def test_products_with_narrow_weights():
    def function(x, bytes_, scales, packed, groups):
        of_bytes = aten._weight_int8pack_mm(x, bytes_, scales), torch._int_mm(bytes_, bytes_.T)
        return *of_bytes, aten._weight_int4pack_mm_for_cpu(x, packed, 32, groups)

    packed = aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (80, 64), dtype=torch.int32), 2)
    bytes_ = torch.randint(-128, 128, (24, 64), dtype=torch.int8)
    compare(function, torch.randn(3, 64), bytes_, torch.rand(24) / 99, packed, torch.rand(2, 80, 2) / 8, **LOOSE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, proj_size=4),
        lambda: nn.GRU(3, 5),
        lambda: nn.RNN(3, 5, bias=False, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "rnn"],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attributes")
@torch.no_grad()
def test_an_exported_recurrent_network_is_a_loop(make):
    model, x = make().eval(), torch.randn(9, 9, 3)
    module = stepwell.compile(torch.export.export(model, (x,)))
    torch.testing.assert_close(list(map(torch.from_numpy, module(x))), torch.utils._pytree.tree_leaves(model(x)))
    assert module.ir("stablehlo").count("stablehlo.while") == model.num_layers * (1 + model.bidirectional)
