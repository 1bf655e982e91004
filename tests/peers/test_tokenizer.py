"""libtgraph-text gives the ids and the text that the tokenizers package gives.

Run as a program, this times the two side by side.
"""

import json
import os
import pydoc_data.topics
import random
import statistics
import struct
import sys
import tempfile
import time
from pathlib import Path

import pytest
from tokenizer_cases import (
    BYTES,
    LLAMA3,
    MODELS,
    SAMPLES,
    VARIANTS,
    Pair,
    characters,
    published,
    random_texts,
    source_texts,
    split_then_bytes,
)
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre


@pytest.fixture(scope="module", params=[*MODELS, *VARIANTS])
def pair(request, build, tmp_path_factory):
    return Pair.named(build, request.param, tmp_path_factory.mktemp("tokenizer"))


@pytest.mark.parametrize("parse_special", [False, True])
def test_ids(pair, parse_special):
    pair.check_encode(SAMPLES + random_texts(2000), parse_special=parse_special)


def test_bare_ids_of_source_files(pair):
    pair.check_encode(source_texts(), bare=True)


def test_short_runs(pair):
    """Their cuts tie, so the last bit of a Unigram score decides."""
    pair.check_encode([run * count for run in ".-=*!_a0 wха" for count in range(40)])


def test_long_runs(pair):
    runs = ["a", " ", "\n", " \n", "7", "!", "é", "ab", "\u0301\u0323"]
    pair.check_encode([text for run in runs for text in (run * 43_000 + "x", run * 2000)])


def test_decoded_text(pair):
    seeded = random.Random(2)
    size = pair.peer.get_vocab_size()
    # The first few hundred ids are single bytes, which make broken characters.
    noise = [[seeded.randrange(limit) for _ in range(12)] for limit in (400, size) * 300]
    noise.append(list(range(size)))
    if pair.peer.token_to_id("<0x00>") is not None:
        # With one bad byte in a run of them, the package drops the run's good characters too.
        letter = pair.peer.token_to_id("a")
        noise = [[token for id in ids for token in (id, letter)] for ids in noise]
    encoded = pair.check_encode(SAMPLES + random_texts(300), parse_special=True)
    for keep_special in (False, True):
        pair.check_decode([*encoded, *noise], keep_special)


def revealing_tokenizer():
    """Its ids show every byte that reaches the model, and where each word starts."""
    tokens = [prefix + byte for prefix in ("", "##") for byte in sorted(pre.ByteLevel.alphabet())]
    vocabulary = {token: i for i, token in enumerate(["[UNK]", *tokens])}
    return Tokenizer(models.WordPiece(vocabulary, max_input_chars_per_word=100_000))


def in_batches(pieces, separator):
    return [separator.join(pieces[i : i + 256]) for i in range(0, len(pieces), 256)]


STAGES = {
    "bert-normalizer": (normalizers.BertNormalizer(), "{0}"),
    "lowercase": (normalizers.Lowercase(), "{0}"),
    "nfc": (normalizers.NFC(), "{0}\u0307a\u0345{0}\u0301\u0334\uac00{0}{0}"),
    "nfkd": (normalizers.NFKD(), "{0}"),
    "precompiled": (None, "{0}\u0301ª{0}ª"),
    "bert-pre-tokenizer": (pre.BertPreTokenizer(), "a{0}"),
    "digits": (pre.Digits(), "a{0}"),
    "single-word": (AddedToken("=", single_word=True, rstrip=True), " ={0}"),
}


@pytest.mark.parametrize("name", STAGES)
def test_every_character(build, tmp_path, name):
    stage, context = STAGES[name]
    # The package's WordPiece is slow on long words. Here a space shows where a word starts.
    alphabet = sorted(pre.ByteLevel.alphabet())
    peer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    peer.pre_tokenizer = BYTES
    if name == "precompiled":
        peer.normalizer = Tokenizer.from_file(published("t5")).normalizer
    elif isinstance(stage, normalizers.Normalizer):
        peer.normalizer = stage
    elif isinstance(stage, AddedToken):
        peer.add_tokens([stage])
    else:
        peer.pre_tokenizer = pre.Sequence(
            [stage, pre.ByteLevel(add_prefix_space=True, use_regex=False)]
        )
    texts = in_batches([context.format(character) for character in characters()], "\n")
    Pair.of(build, peer, tmp_path / "stage.json").check_encode(texts)


CATEGORIES = "L Lu Ll Lt Lm Lo Mn Mc Me N Nd Nl P S Z Cf Cn"


@pytest.mark.parametrize("pattern", [r"\s", r"\d", *(rf"\p{{{c}}}" for c in CATEGORIES.split())])
def test_every_character_of_a_class(build, tmp_path, pattern):
    peer = revealing_tokenizer()
    peer.pre_tokenizer = split_then_bytes(Regex(pattern), "removed", invert=True)
    Pair.of(build, peer, tmp_path / "class.json").check_encode(in_batches(characters(), ""))


PATTERNS = [
    " ",
    Regex(r"\s*"),
    Regex(LLAMA3),
    Regex(r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{M}]+(?i:'s|'ll)?"),
    Regex(r"[!#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+[\r\n]*|(?<=\d).$"),
    Regex(r"\d{1,3}(?=(?:\d{3})*$)|^\S"),
    Regex(r" ?[^(\s|[.,!?…。，、।۔،])]+"),
    Regex(r"[\u4e00-\u9fa5\x{3040}-\x{30ff}]+|\p{Hangul}|\P{Lu}\p{M}+|[\-\]\x41]"),
]


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
)
def test_split(build, tmp_path, behavior, invert):
    peer = revealing_tokenizer()
    for pattern in PATTERNS:
        peer.pre_tokenizer = split_then_bytes(pattern, behavior, invert)
        Pair.of(build, peer, tmp_path / "split.json").check_encode(SAMPLES + random_texts(200))


def test_replace(build, tmp_path):
    peer = revealing_tokenizer()
    peer.pre_tokenizer = BYTES
    # The package crashes when it replaces an empty match by text.
    for pattern, content in [
        *((p, "") for p in PATTERNS),
        *((p, "é-") for p in ["ing", *PATTERNS[2:]]),
    ]:
        peer.normalizer = normalizers.Sequence(
            [normalizers.Strip(), normalizers.Replace(pattern, content)]
        )
        Pair.of(build, peer, tmp_path / "replace.json").check_encode(SAMPLES + random_texts(200))


def seconds(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def time_pair(pair, texts):
    """Seconds to load, to encode and to decode: ours, then the peer's."""
    [record] = pair.run("time", [text.encode() for text in texts])
    load, peer = seconds(lambda: Tokenizer.from_file(str(pair.path)))
    peer.no_padding()
    peer.no_truncation()
    encode, encodings = seconds(lambda: peer.encode_batch_fast(texts))
    id_lists = [encoding.ids for encoding in encodings]
    decode, _ = seconds(lambda: peer.decode_batch(id_lists))
    return (*struct.unpack("3d", record), load, encode, decode)


def benchmark(build, folder, names):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    prose = list(pydoc_data.topics.topics.values())
    library = sorted(Path(json.__file__).parents[1].glob("[a-d]*.py"))
    workloads = {
        "prose": prose,
        "lines": [line for text in prose for line in text.splitlines() if len(line) > 40],
        "code": [path.read_text(encoding="utf-8") for path in library],
        "scripts": [" ".join(SAMPLES[4:10]) * 50] * 10,
        "run": ["a" * 43_000, " " * 43_000],
    }
    print("tokenizer   text     load ms  peer  encode MB/s  peer  decode MB/s  peer")
    for name in names or [*MODELS, "qwen2", "llama3", "llama2", "mistral"]:
        pair = Pair.named(build, name, folder)
        for workload, texts in workloads.items():
            runs = [time_pair(pair, texts) for _ in range(3)]
            medians = [statistics.median(column) for column in zip(*runs, strict=True)]
            megabytes = sum(len(text.encode()) for text in texts) / 1e6
            row = f"{name:11} {workload:8} {medians[0] * 1e3:7.0f} {medians[3] * 1e3:5.0f}"
            for i in (1, 2):
                row += f" {megabytes / medians[i]:12.1f} {megabytes / medians[i + 3]:5.1f}"
            print(row, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(Path(os.environ["TGRAPH_BUILD"]), Path(scratch), sys.argv[1:])
