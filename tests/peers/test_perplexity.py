"""`generate --perplexity` against transformers."""

import pytest
import torch
import transformers as hf
from model_cases import STORY, random_llama
from tokenizers import Tokenizer, processors

pytest_plugins = ["model_fixtures"]

TEXT = f"Café — “quoted”\n\n{STORY}\n{STORY}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    random_llama(path)
    return path


@pytest.fixture
def score(generate, tmp_path):
    def run(model, data, *words, status=0):
        (tmp_path / "text").write_bytes(data)
        return generate(model, "--perplexity", tmp_path / "text", *words, status=status)

    return run


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize("window", [150, 512])
def test_perplexity_is_that_of_transformers(window, start, tmp_path, score):
    model = random_llama(tmp_path)
    ids = hf.AutoTokenizer.from_pretrained(tmp_path).encode(TEXT)
    if start:
        tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
        tokenizer.post_processor = processors.TemplateProcessing("S $A", special_tokens=[("S", 1)])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
    total = 0
    for at in range(0 if start else 1, len(ids), window):
        tokens = torch.tensor([[1 if start else ids[at - 1], *ids[at : at + window]]])
        total += model(tokens, labels=tokens).loss * (tokens.numel() - 1)
    count = len(ids) - (not start)
    done = score(tmp_path, TEXT.encode(), "--bits=32", f"--window={window}")
    assert float(done.stdout) == pytest.approx((total / count).exp().item(), rel=1e-4)
    assert f"{count} tokens" in done.stderr


def test_files_as_editors_save_them(folder, score):
    expected = score(folder, TEXT.encode()).stdout
    windows = TEXT.replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        assert score(folder, ("\ufeff" + windows).encode(encoding)).stdout == expected
    assert score(folder, TEXT.replace("\n", "\r").encode()).stdout == expected
    assert score(folder, f"{windows}\r\n\r\n".encode()).stdout == expected
    assert score(folder, windows.encode("cp1252"), "--encoding=CP1252").stdout == expected


@pytest.mark.parametrize(
    ("data", "words", "complaint"),
    [
        (b"one\r\ncaf\xe9 noir", [], "not UTF-8 text at line 2; name its encoding"),
        ("one".encode("utf-16-le"), [], "not UTF-8 text at line 1"),
        (b"one two", ["--encoding=runes"], 'no encoding "runes"'),
        (b"", [], "too little text"),
        (b"one two", ["--window=5000"], "context of 2048"),
    ],
)
def test_what_cannot_be_scored(data, words, complaint, folder, score):
    assert complaint in score(folder, data, *words, status=1).stderr
