"""An exported sentence encoder. Skipped where it cannot be downloaded."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import openane
from ane_compiler.graph.runtime import run_onnx

pytestmark = pytest.mark.regress
NAME, LENGTH = "Xenova/all-MiniLM-L6-v2", 24
CALIBRATION = ["The train leaves at nine.", "Plants turn sunlight, water and air into sugar."]
SCORED = [
    "A dog is running across the field.",
    "Interest rates rose again in March, and house prices fell for the third month in a row.",
    "How do I reset my password?",
    "Yes.",
    "She tuned the violin before the concert began.",
    "The compiler turns a graph into descriptors.",
]


@pytest.fixture(scope="module")
def minilm():
    try:
        paths = [hf_hub_download(NAME, name) for name in ("onnx/model.onnx", "tokenizer.json")]
    except OSError as error:
        pytest.skip(f"cannot fetch {NAME}: {error}")
    tokenizer = Tokenizer.from_file(paths[1]).compile()

    def encode(sentence):
        ids = np.array(tokenizer.encode(sentence).ids[:LENGTH], np.int64)
        ids = np.pad(ids, (0, LENGTH - len(ids)))[None]
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}

    model, samples = onnx.load(paths[0]), list(map(encode, CALIBRATION))
    shapes = dict.fromkeys(samples[0], (1, LENGTH))
    return model, openane.compile(model, shapes=shapes, calibrate=samples), encode


def test_the_check_names_the_constants_that_fp16_loses(minilm):
    model, _, encode = minilm
    trial = openane.check(model, encode(SCORED[0])).as_written
    lost = {f"{constant.example:.2g}" for layer in trial.layers for constant in layer.constants}
    print(f"as written: {trial.failures or 'pass'}, {trial.outputs}")
    assert lost >= {"-3.4e+38", "1e-12"}


def test_calibrated_embeddings_match_on_other_sentences(minilm, figures):
    model, program, encode = minilm
    cosines = []
    for inputs in map(encode, SCORED):
        states = (*program.run(inputs).outputs.values(), *run_onnx(model, inputs))
        got, wanted = (x[inputs["attention_mask"] > 0].astype(np.float64).mean(0) for x in states)
        cosines.append(got @ wanted / np.linalg.norm(got) / np.linalg.norm(wanted))
    figures("all-MiniLM-L6-v2, 24 tokens", f"a least cosine of {min(cosines):.6f}")
    assert min(cosines) >= 0.9999


def test_a_pass_is_bit_equal_on_the_rtl(minilm):
    _, program, encode = minilm
    rtl, golden = (
        program.run(encode(SCORED[0]), backend=b, compare=False) for b in ("rtl", "golden")
    )
    print(f"{rtl.tasks} tasks, {rtl.cycles:,} cycles")
    assert (
        rtl.outputs["last_hidden_state"].tobytes() == golden.outputs["last_hidden_state"].tobytes()
    )
