"""Writes the models that `onnx_models.py` races, apart from MiniLM.

python benchmarks/onnx_exports.py [NAME...]

It needs torch, transformers, onnxscript and onnxruntime. The architectures are published ones, with random weights.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from onnxruntime import quantization

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepwell-benchmarks" / "onnx"
IMAGE = (1, 3, 224, 224)


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image):
        return self.model(image).logits


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(256, 256, num_layers=2, batch_first=True)
        self.head = torch.nn.Linear(256, 32)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


class DecoderStep(torch.nn.Module):
    """Takes tokens and each layer's keys and values, and gives logits and the longer keys and values."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(tokens, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(name: str, model: torch.nn.Module, *arguments, **options) -> None:
    torch.onnx.export(model.eval(), arguments, FOLDER / f"{name}.onnx", verbose=False, **options)


def export_classifier(name: str, model: torch.nn.Module) -> None:
    """One batch sets the batch norms' statistics, without which the activations would vanish."""
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        with torch.no_grad():
            model.train()(torch.randn(2, *IMAGE[1:]))
    export(name, Logits(model), torch.randn(IMAGE), input_names=["image"])


def resnet() -> None:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    export_classifier("resnet", transformers.ResNetForImageClassification(config))


def mobilenet() -> None:
    config = transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    export_classifier("mobilenet", transformers.MobileNetV2ForImageClassification(config))


def vit() -> None:
    config = transformers.ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000)
    export_classifier("vit", transformers.ViTForImageClassification(config))


def lstm() -> None:
    export("lstm", Tagger(), torch.randn(1, 100, 256), input_names=["x"])


def decoder() -> None:
    """The layers of SmolLM2-135M, six of them."""
    layers, length = 6, torch.export.Dim("past", max=2047)
    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    export(
        "decoder",
        DecoderStep(transformers.LlamaForCausalLM(config)),
        torch.zeros(1, 1, dtype=torch.int64),
        [torch.randn(1, 3, 16, 64) for _ in range(2 * layers)],
        dynamic_shapes=(None, [{2: length}] * 2 * layers),
    )


class Images(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.feeds = iter([{"image": rng.standard_normal(IMAGE, np.float32)} for _ in range(4)])

    def get_next(self):
        return next(self.feeds, None)


def quantized() -> None:
    """The ResNet, in both of the forms that the tool writes."""
    for name, form in (("qdq", quantization.QuantFormat.QDQ), ("qlinear", quantization.QuantFormat.QOperator)):
        quantization.quantize_static(
            FOLDER / "resnet.onnx",
            FOLDER / f"resnet-{name}.onnx",
            Images(),
            quant_format=form,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for write in (resnet, quantized, mobilenet, vit, lstm, decoder):
        if write.__name__ in sys.argv[1:] or not sys.argv[1:]:
            torch.manual_seed(0)
            write()
