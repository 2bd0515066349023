"""llama.cpp as a peer: the same checkpoint as a GGUF file, quantized by llama.cpp's own quantizer."""

import ctypes
import json
from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from benchmarks.engines import CACHE, THREADS
from examples.models import hub

FORMATS = {4: "Q4_0", 8: "Q8_0"}


def convert(model: str, path: Path) -> None:
    config = hub.config(model)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    pieces = json.loads(hub.path(model, "tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(pieces["vocab"], key=pieces["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in pieces["merges"]])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in hub.tensors(model):
        # llama.cpp rotates neighbouring features, where the checkpoint pairs the two halves of a head.
        if count := heads.get(name.split(".")[-2]):
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), array.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(model: str, bits: int) -> Path:
    path = CACHE / f"{Path(model).name}-{FORMATS[bits]}.gguf"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        wide, partial = path.with_suffix(".f32"), path.with_suffix(".partial")
        convert(model, wide)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[bits]}")
        status = llama_cpp.llama_model_quantize(bytes(wide), bytes(partial), ctypes.byref(settings))
        wide.unlink()
        if status:
            raise RuntimeError(f"llama.cpp could not quantize {model}")
        partial.replace(path)
    return path


class Reader:
    """The same face as the chat's reader."""

    def __init__(self, model: str, bits: int, context: int, flash_attention: bool) -> None:
        self.llama = llama_cpp.Llama(
            str(quantized(model, bits)),
            n_ctx=context,
            n_threads=THREADS,
            n_threads_batch=THREADS,
            flash_attn=flash_attention,
            verbose=False,
        )
        self.vocabulary, self.position = self.llama.n_vocab(), 0

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        self.llama.n_tokens = self.position
        self.llama.eval(tokens)
        self.position += len(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self.llama.ctx, -1), (self.vocabulary,))
