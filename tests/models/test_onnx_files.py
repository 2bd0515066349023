"""A published .onnx file as a C library, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from c_programs import run_c
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

import stepwell
from examples.models import hub

MAIN = """
int64_t sizes[2], ids[3][256];
static float y[256 * 384];
FILE *file = fopen("inputs", "rb");
while (fread(sizes, sizeof sizes, 1, file)) {
    size_t i, count = sizes[0] * sizes[1];
    minilm_context context = {0};
    for (i = 0; i < 3; i++) CHECK(fread(ids[i], 8, count, file) == count);
    context.workspace = malloc(minilm_main_workspace_bytes(sizes));
    CHECK(minilm_main(&context, sizes, ids[0], ids[1], ids[2], y) == MINILM_OK);
    fwrite(y, 4 * 384, count, stdout);
}"""


def test_minilm_ships_for_any_batch_and_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        path = hub.path("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"MiniLM cannot be downloaded: {type(error).__name__}")
    stepwell.compile(path).export("minilm.so")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, random, expected = onnxruntime.InferenceSession(path, options), np.random.default_rng(0), []
    with open("inputs", "wb") as file:
        for batch, length in [(1, 16), (1, 128), (3, 7)]:
            ids = random.integers(1000, 30522, (batch, length))
            mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
            feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
            file.writelines(x.tobytes() for x in (np.int64([batch, length]), *feeds.values()))
            expected.append(session.run(None, feeds)[0].ravel())
    found = np.frombuffer(run_c(MAIN, "minilm.so"), np.float32)
    for x, y in zip(np.split(found, np.cumsum([y.size for y in expected[:-1]])), expected, strict=True):
        assert np.linalg.norm(x - y) < 1e-5 * np.linalg.norm(y)
