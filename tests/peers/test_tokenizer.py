"""libtgraph-text gives the ids and the text that the tokenizers package gives.

Run as a program, this times the two side by side.
"""

import array
import functools
import json
import os
import pydoc_data.topics
import random
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-cased": "google-bert/bert-base-cased",
}
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)


def split_then_bytes(pattern, behavior="isolated", invert=False):
    return pre.Sequence([pre.Split(pattern, behavior, invert), BYTES])


def as_qwen2(peer):
    peer.normalizer = normalizers.NFC()
    peer.pre_tokenizer = split_then_bytes(Regex(QWEN2))
    peer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    peer.add_tokens([AddedToken("<tool_call>", normalized=False)])


def as_llama3(peer):
    peer.pre_tokenizer = split_then_bytes(Regex(LLAMA3))
    peer.add_special_tokens(["<|begin_of_text|>", *(f"<|reserved_{i}|>" for i in range(255))])
    first = ("<|begin_of_text|>", peer.token_to_id("<|begin_of_text|>"))
    template = processors.TemplateProcessing(single=f"{first[0]} $A", special_tokens=[first])
    peer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    # Without some of the merges, ignore_merges makes a difference.
    file = json.loads(peer.to_str())
    del file["model"]["merges"][300::7]
    file["model"]["ignore_merges"] = True
    return Tokenizer.from_str(json.dumps(file))


def add_odd_tokens(peer):
    peer.add_tokens(
        [
            AddedToken("ing", single_word=True),
            AddedToken("Café", normalized=True),
            AddedToken("<L>", lstrip=True, normalized=False),
            AddedToken("<R>", rstrip=True, normalized=False),
            AddedToken("<R>x", lstrip=True, rstrip=True, single_word=True, normalized=False),
            AddedToken("   ", normalized=False),
            AddedToken("do not , 've"),
            AddedToken("ask", normalized=False),
            AddedToken("你好"),
        ]
    )


def as_odd_bpe(peer):
    peer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    peer.pre_tokenizer = pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)])
    add_odd_tokens(peer)


def as_odd_wordpiece(peer):
    peer.post_processor = processors.BertProcessing(("[SEP]", 102), ("[CLS]", 101))
    add_odd_tokens(peer)


def as_character_bpe(peer):
    peer.normalizer = normalizers.NFKD()
    peer.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit(), pre.Punctuation("contiguous")])
    peer.decoder = None
    peer.model.unk_token = "<unk>"
    peer.model.fuse_unk = True


VARIANTS = {
    "qwen2": ("gpt2", as_qwen2),
    "llama3": ("smollm2", as_llama3),
    "odd-bpe": ("roberta", as_odd_bpe),
    "odd-wordpiece": ("minilm", as_odd_wordpiece),
    "character-bpe": ("roberta", as_character_bpe),
}


class Pair:
    """One tokenizer.json, read by both."""

    def __init__(self, build, path):
        self.tool = build / "tests" / "text" / "tokenizer_tool"
        self.path = path
        self.peer = Tokenizer.from_file(str(path))
        self.peer.no_padding()
        self.peer.no_truncation()

    @classmethod
    def of(cls, build, peer, path):
        peer.save(str(path), pretty=False)
        return cls(build, path)

    @classmethod
    def named(cls, build, name, folder):
        model, change = VARIANTS.get(name, (name, None))
        path = hf_hub_download(MODELS[model], "tokenizer.json")
        if not change:
            return cls(build, path)
        peer = Tokenizer.from_file(path)
        return cls.of(build, change(peer) or peer, folder / f"{name}.json")

    def run(self, command, records, **options):
        chosen = [name for name, is_set in options.items() if is_set]
        output = subprocess.run(
            [self.tool, command, self.path, *chosen],
            input=b"".join(struct.pack("I", len(record)) + record for record in records),
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        at = 0
        while at < len(output):
            start = at + 4
            at = start + struct.unpack_from("I", output, at)[0]
            yield output[start:at]

    def check_encode(self, texts, bare=False, parse_special=False):
        self.peer.encode_special_tokens = not parse_special
        expected = [e.ids for e in self.peer.encode_batch_fast(texts, add_special_tokens=not bare)]
        records = [text.encode() for text in texts]
        ours = self.run("encode", records, bare=bare, parse_special=parse_special)
        for text, record, ids in zip(texts, ours, expected, strict=True):
            assert array.array("i", record).tolist() == ids, ascii(text[:200])
        return expected

    def check_decode(self, id_lists, keep_special):
        records = [array.array("i", ids).tobytes() for ids in id_lists]
        ours = (text.decode() for text in self.run("decode", records, keep_special=keep_special))
        for ids in id_lists:
            expected = self.peer.decode(ids, skip_special_tokens=not keep_special)
            assert next(ours) == expected, ids
            pieces = [next(ours) for _ in range(len(ids) + 1)]
            assert "".join(pieces) == expected, ids
            # The stream is never behind the peer's.
            stream = decoders.DecodeStream(skip_special_tokens=not keep_special)
            behind = 0
            for token, piece in zip(ids[:50], pieces, strict=False):
                behind += len(stream.step(self.peer, token) or "") - len(piece)
                assert behind <= 0, ids


@pytest.fixture(scope="module", params=[*MODELS, *VARIANTS])
def pair(request, build, tmp_path_factory):
    return Pair.named(build, request.param, tmp_path_factory.mktemp("tokenizer"))


SAMPLES = [
    "",
    " ",
    "Hello, world! I'm sure they'll say it's DON'T, we'VE, 'ſ and I do not .",
    "int main(void) {\n\tfor (int i = 0; i < 1000000; i++)\r\n        x[i] += 3.14e-2;\n}\n\n\n",
    "Café naïve Ångström façade İstanbul ẞ ΟΔΥΣΣΕΥΣ ǅ ﬁne Tiếng Việt",
    "Cafe\u0301 a\u0301\u0323 q\u0307\u0323 \u0301 \u212b \u0958 \u0344 <\u0338 e\x00\u0301",
    "你好，世界。日本語のテキストです、ｶﾞ。𠀀𫝀𫠠豈",
    "한국어 \u1112\u1161\u11ab \u1100\u1161\u11a7 \uac00\u11a7\u11a8",
    "Привет, мир! مرحبا بالعالم ١٢٣ שָׁלוֹם नमस्ते दुनिया สวัสดี",
    "😀 👩‍👩‍👧‍👦 🇳🇴 ❤️ 👍🏽🫠🫨 ½ Ⅷ ² ㈱ ﷺ",
    "a  b   c    d \t e\u00a0f\u2003 g\u3000\u3000h \u180e i \u200b\u0085 \u2028\u2029 \n \n  j   ",
    "\x00\x01\x04\x0b\x0c\x1b[0m\x1c\x1f\x7f\x80\xad\ufeff\ufffd\ue000\U000e0001\U0010ffff",
    "1 22 333 4444 55555 1,234.56 0x1F a1b22",
    "<|endoftext|> <|im_start|>user\nhi<|im_end|><|im_ <s> a <mask> </s>[CLS] [MASK]x [mask]",
    "<tool_call><|reserved_1|><|reserved_12|><|reserved_123|><|reserved_ <|begin_of_text|>",
    "ing sing ing_ éing (ing) Ⓐing CAFÉ cafe  <L> <R>\t <R>x <R>xy <R>     z do not , 've",
    "unaffable " + "x" * 100 + " " + "é" * 100 + " " + "x" * 101,
]
FRAGMENTS = [
    *"aeistAZ019_-.,'!?<>|éÜßıİ你好한\u0301\u0323😀 \t\n\r\x00\u00a0\u3000",
    *["  ", "   ", "'s", "'LL", "n't", " the", "ing", "123", "Café", "<L>", "<R>", "<R>x"],
    *["<|endoftext|>", "<|im_end|>", "<mask>", "<s>", "[SEP]", "<tool_call>"],
]


@functools.cache
def characters():
    """Every character but surrogates, and all but a few of the unassigned and private planes."""
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFF]
    return [chr(code) for code in codes]


def random_texts(count):
    seeded = random.Random(1)
    pools = [FRAGMENTS, characters()[:0x3400], characters()]

    def fragment():
        return seeded.choice(seeded.choices(pools, [8, 2, 1])[0])

    return ["".join(fragment() for _ in range(seeded.randrange(30))) for _ in range(count)]


def source_texts():
    root = Path(__file__).parents[2]
    paths = [*root.glob("include/tgraph/*.h"), *root.glob("src/text/*.c"), *root.glob("docs/*.md")]
    return [path.read_text(encoding="utf-8") for path in sorted(paths)]


@pytest.mark.parametrize("parse_special", [False, True])
def test_ids(pair, parse_special):
    pair.check_encode(SAMPLES + random_texts(3000), parse_special=parse_special)


def test_bare_ids_of_source_files(pair):
    pair.check_encode(source_texts(), bare=True)


def test_long_runs(pair):
    runs = ["a", " ", "\n", " \n", "7", "!", "é", "ab", "\u0301\u0323"]
    pair.check_encode([run * 43_000 + end for run in runs for end in ("", "x")])


@pytest.mark.parametrize("keep_special", [False, True])
def test_decoded_text(pair, keep_special):
    seeded = random.Random(2)
    size = pair.peer.get_vocab_size()
    # The first few hundred ids are single bytes, which make broken characters.
    noise = [[seeded.randrange(limit) for _ in range(12)] for limit in (400, size) * 300]
    encoded = pair.check_encode(SAMPLES + random_texts(300), parse_special=True)
    pair.check_decode([*encoded, *noise, list(range(size))], keep_special)


def revealing_tokenizer():
    """Its ids show every byte that reaches the model, and where each word starts."""
    tokens = [prefix + byte for prefix in ("", "##") for byte in sorted(pre.ByteLevel.alphabet())]
    vocabulary = {token: i for i, token in enumerate(["[UNK]", *tokens])}
    return Tokenizer(models.WordPiece(vocabulary, max_input_chars_per_word=100_000))


STAGES = {
    "bert-normalizer": (normalizers.BertNormalizer(), "{0}"),
    "lowercase": (normalizers.Lowercase(), "{0}"),
    "nfc": (normalizers.NFC(), "{0}\u0307a\u0345{0}\u0301\u0334\uac00{0}{0}"),
    "nfkd": (normalizers.NFKD(), "{0}"),
    "bert-pre-tokenizer": (pre.BertPreTokenizer(), "a{0}"),
    "digits": (pre.Digits(), "a{0}"),
    "single-word": (AddedToken("=", single_word=True, rstrip=True), " ={0}"),
}


@pytest.mark.parametrize("name", STAGES)
def test_every_character(build, tmp_path, name):
    stage, context = STAGES[name]
    peer = revealing_tokenizer()
    peer.pre_tokenizer = BYTES
    if isinstance(stage, normalizers.Normalizer):
        peer.normalizer = stage
    elif isinstance(stage, AddedToken):
        peer.add_tokens([stage])
    else:
        peer.pre_tokenizer = pre.Sequence([stage, BYTES])
    texts = [context.format(character) for character in characters()]
    Pair.of(build, peer, tmp_path / "stage.json").check_encode(texts)


CATEGORIES = "L Lu Ll Lt Lm Lo Mn Mc Me N Nd Nl P S Z Cf Cn"


@pytest.mark.parametrize("pattern", [r"\s", r"\d", *(rf"\p{{{c}}}" for c in CATEGORIES.split())])
def test_every_character_of_a_class(build, tmp_path, pattern):
    peer = revealing_tokenizer()
    peer.pre_tokenizer = split_then_bytes(Regex(pattern), "removed", invert=True)
    every = characters()
    texts = ["".join(every[i : i + 256]) for i in range(0, len(every), 256)]
    Pair.of(build, peer, tmp_path / "class.json").check_encode(texts)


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


def benchmark(build, folder):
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
    for name in [*MODELS, "qwen2", "llama3"]:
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
        benchmark(Path(os.environ["TGRAPH_BUILD"]), Path(scratch))
