"""The tokenizer, beside the `tokenizers` package."""

from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
from tokenizers import Tokenizer

from sweep.contest import OURS
from sweep.library import ffi, tg
from sweep.samples import Sample, Work, case

MODELS = {
    "bpe": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "wordpiece": "sentence-transformers/all-MiniLM-L6-v2",
    "unigram": "google-t5/t5-small",
}


def tokenizer_file(kind: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(MODELS[kind], "tokenizer.json")
    return cached if isinstance(cached, str) else hf_hub_download(MODELS[kind], "tokenizer.json")


def peer_of(kind: str) -> Any:
    tokenizer = Tokenizer.from_file(tokenizer_file(kind))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def prose(sample: Sample) -> str:
    """A part of Python's own manual."""
    whole = "".join(topics.values())
    return whole[sample.setting.random.randrange(len(whole) // 2) :][: sample.count * sample.side]


def numbers(values: Any) -> list[Any]:
    return [torch.tensor(list(values))]


def load(kind: str, _: Sample) -> dict[str, Work]:
    path = tokenizer_file(kind)
    return {
        OURS: (tg.afresh("tokenizer_load", path), lambda x: numbers([tg.tokenizer_size(x)])),
        "tokenizers": (partial(Tokenizer.from_file, path), lambda x: numbers([x.get_vocab_size()])),
    }


def encode(kind: str, sample: Sample) -> dict[str, Work]:
    text, peer = prose(sample), peer_of(kind)
    ours = tg.afresh("encode", tg.tokenizer_load(tokenizer_file(kind)), text, len(text.encode()))
    return {
        OURS: (ours, lambda tokens: numbers(ffi.unpack(tokens.ids, tokens.count))),
        "tokenizers": (partial(peer.encode_batch_fast, [text]), lambda x: numbers(x[0].ids)),
    }


def decode(kind: str, sample: Sample) -> dict[str, Work]:
    ids = (peer := peer_of(kind)).encode(prose(sample)).ids
    tokens = {"ids": ids, "count": len(ids)}
    ours = tg.afresh("decode", tg.tokenizer_load(tokenizer_file(kind)), tokens)
    return {
        OURS: (ours, lambda text: numbers(ffi.unpack(text.bytes, text.length))),
        "tokenizers": (partial(peer.decode, ids), lambda text: numbers(text.encode())),
    }


CASES = [
    case(f"text/{work.__name__}/{kind}", partial(work, kind), (1, 1000), (60, 60))
    for work in (load, encode, decode)
    for kind in MODELS
]
