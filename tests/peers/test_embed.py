"""The example `embed` against transformers."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from model_cases import (
    MINILM,
    STORY,
    assert_near,
    download,
    run,
    save_random,
)


@pytest.fixture
def embed(build):
    def vectors(folder, sentences, *words):
        done = run(build / "examples/embed", "--model", folder, "--vectors", *words, *sentences)
        return torch.from_numpy(np.loadtxt(done.stdout.splitlines(), np.float32, ndmin=2))

    return vectors


SENTENCES = ["A man is eating food.", "Hi", "", "Ça va très bien, 世界! 🙂", STORY, 2 * STORY]


def hidden_states(model, folder, sentences, limit):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=limit)
    batch = batch.convert_to_tensors("pt")
    return model(**batch).last_hidden_state.detach(), batch.attention_mask[..., None]


def test_embeddings_in_a_padded_batch(embed):
    folder = download(MINILM)
    hidden, mask = hidden_states(hf.AutoModel.from_pretrained(folder), folder, SENTENCES, 256)
    expected = torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1))
    assert_near(embed(folder, SENTENCES), expected)
    assert ((embed(folder, SENTENCES, "--bits=8") * expected).sum(1) > 0.995).all()


def test_similarities(build, embed):
    sentences = ["A man is eating food.", "Someone has a meal.", "The sky is blue."]
    vectors = embed(download(MINILM), sentences)
    rows = run(build / "examples/embed", "--model", download(MINILM), *sentences).stdout
    table = np.loadtxt(rows.splitlines()[1:], usecols=(1, 2, 3))
    np.testing.assert_allclose(table, vectors @ vectors.T, atol=6e-4)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_random_encoder_with_a_head(family, tmp_path, embed):
    config = getattr(hf, f"{family}Config")(
        hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
    )
    model = save_random(getattr(hf, f"{family}ForMaskedLM"), config, tmp_path, MINILM).base_model
    sentences = [f"Sentence {'number ' * (i % 7)}{i}" for i in range(40)]
    hidden, mask = hidden_states(model, tmp_path, sentences, 512)
    assert_near(embed(tmp_path, sentences), (hidden * mask).sum(1) / mask.sum(1))

    modules = [{"type": "sentence_transformers.models.Pooling", "path": "pool"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/config.json").write_text('{"pooling_mode_cls_token": true}')
    assert_near(embed(tmp_path, sentences), hidden[:, 0])
