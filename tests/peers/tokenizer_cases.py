"""Tokenizers and texts on which libtgraph-text is compared with the tokenizers package."""

import array
import functools
import io
import json
import pydoc_data.topics
import random
import struct
import subprocess
from pathlib import Path

import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-cased": "google-bert/bert-base-cased",
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
}
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)


BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def published(name):
    return hf_hub_download(MODELS[name], "tokenizer.json")


@functools.cache
def trained_sentencepiece():
    """BPE with Llama 2's settings, trained on Python's reference manual."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(
            "".join(pydoc_data.topics.topics.values()).splitlines() + SAMPLES[4:9] * 9
        ),
        model_writer=model,
        model_type="bpe",
        vocab_size=6000,
        byte_fallback=True,
        character_coverage=1,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def sentencepiece_bpe(more=(), without=()):
    """That model as transformers converts one: each way to cut a token in two is a merge."""
    trained = trained_sentencepiece()
    tokens = [*trained.id_to_piece(list(range(len(trained)))), *more]
    vocabulary = {token: i for i, token in enumerate(t for t in tokens if t not in without)}
    cuts = [(token[:i], token[i:]) for token in (*more, *vocabulary) for i in range(1, len(token))]
    merges = [cut for cut in dict.fromkeys(cuts) if cut[0] in vocabulary and cut[1] in vocabulary]
    peer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    peer.add_special_tokens(["<unk>", "<s>", "</s>"])
    peer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    peer.decoder = decoders.Sequence([*UNMARK, decoders.Strip(" ", left=1)])
    return peer


UNMARK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]


def llama2():
    peer = sentencepiece_bpe()
    peer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    add_odd_tokens(peer)
    return peer


def mistral():
    peer = sentencepiece_bpe()
    peer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    add_odd_tokens(peer)
    return peer


def gemma():
    """Some of its tokens span words, and it lacks some bytes."""
    peer = sentencepiece_bpe(more=["a▁", ">▁", ">▁<"], without=["<0x09>", "<0xF0>"])
    peer.normalizer = normalizers.Replace(" ", "▁")
    peer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    peer.decoder = decoders.Sequence(UNMARK)
    return peer


def as_newer_t5(peer):
    squeeze = normalizers.Replace(Regex(" {2,}"), "▁")
    peer.normalizer = normalizers.Sequence(
        [peer.normalizer, normalizers.Strip(left=False), squeeze]
    )
    peer.pre_tokenizer = pre.Metaspace(prepend_scheme="first")
    peer.decoder = decoders.Metaspace(prepend_scheme="first")


def as_byte_unigram(peer):
    """It takes a text as one word, and lists a token twice."""
    file = json.loads(peer.to_str())
    file["model"]["vocab"] += [[token, 0.0] for token in BYTE_TOKENS] + [["▁the", -9.0]]
    file["model"]["byte_fallback"] = True
    peer = Tokenizer.from_str(json.dumps(file))
    peer.normalizer = None
    peer.pre_tokenizer = pre.Metaspace(prepend_scheme="never", split=False)
    peer.decoder = decoders.Sequence(UNMARK)
    return peer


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
    "llama2": (None, llama2),
    "mistral": (None, mistral),
    "gemma": (None, gemma),
    "newer-t5": ("t5", as_newer_t5),
    "byte-unigram": ("t5", as_byte_unigram),
}


class Pair:
    """One tokenizer.json, read by both."""

    def __init__(self, build, path, peer=None):
        self.tool = build / "tests" / "text" / "tokenizer_tool"
        self.path = path
        self.peer = peer
        if peer is None:
            self.peer = Tokenizer.from_file(str(path))
            self.peer.no_padding()
            self.peer.no_truncation()

    @functools.cached_property
    def plain_peer(self):
        """The package's Unigram makes special tokens of plain text. This copy of it cannot."""
        if not isinstance(self.peer.model, models.Unigram):
            return self.peer
        file = json.loads(Path(self.path).read_bytes()) | {"padding": None, "truncation": None}
        for token in file["added_tokens"]:
            if token["special"]:
                token["content"] = file["model"]["vocab"][token["id"]][0] = (
                    f"\U000f0001{token['id']}"
                )
        return Tokenizer.from_str(json.dumps(file))

    @classmethod
    def of(cls, build, peer, path):
        peer.save(str(path), pretty=False)
        return cls(build, path)

    @classmethod
    def named(cls, build, name, folder):
        model, change = VARIANTS.get(name, (name, None))
        if not change:
            return cls(build, published(model))
        if not model:
            return cls.of(build, change(), folder / f"{name}.json")
        peer = Tokenizer.from_file(published(model))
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
        peer = self.peer if parse_special else self.plain_peer
        peer.encode_special_tokens = not parse_special
        expected = [e.ids for e in peer.encode_batch_fast(texts, add_special_tokens=not bare)]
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
    "▁a▁▁b ▁ <s>x</s> y<unk><unk>\U0001f6dc<unk> ＜s＞ <0x41> a > <b ...... ----- <extra_id_7>",
    "unaffable " + "x" * 100 + " " + "é" * 100 + " " + "x" * 101,
]
FRAGMENTS = [
    *"aeistAZ019_-.,'!?<>|éÜßıİ你好한\u0301\u0323😀 \t\n\r\x00\u00a0\u3000",
    *["  ", "   ", "'s", "'LL", "n't", " the", "ing", "123", "Café", "<L>", "<R>", "<R>x"],
    *["<|endoftext|>", "<|im_end|>", "<mask>", "<s>", "▁", "[SEP]", "<tool_call>"],
]


@functools.cache
def characters():
    """Every character but surrogates, and all but a few of the unassigned and private planes."""
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFF]
    return [chr(code) for code in codes]


@functools.cache
def random_texts(count):
    seeded = random.Random(1)
    pools = [FRAGMENTS, characters()[:0x3400], characters()]

    def fragment():
        return seeded.choice(seeded.choices(pools, [8, 2, 1])[0])

    return ["".join(fragment() for _ in range(seeded.randrange(30))) for _ in range(count)]


def source_texts():
    """The start of each of many files."""
    root = Path(__file__).parents[2]
    paths = [*root.glob("include/tgraph/*.h"), *root.glob("src/text/*.c"), *root.glob("docs/*.md")]
    return [path.read_text(encoding="utf-8")[:1500] for path in sorted(paths)]
