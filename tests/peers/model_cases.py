"""Real and random models on which the examples are compared with transformers."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

import torch
import transformers as hf
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

STORY = (
    "The lighthouse stood on a rock half a mile from the harbour, and for forty years one family "
    "had kept it. Every evening the keeper climbed the stairs, trimmed the wick, wound the "
    "clockwork that turned the lens, and wrote the weather in a book. In winter the boat that "
    "brought bread and oil was often late, so they kept hens and grew potatoes behind a wall. "
    "When electricity came, the lamp no longer needed anyone. The family moved to the town, where "
    "the youngest daughter became a teacher of mathematics. She liked to ask her pupils how far "
    "away a ship could be and still see a light thirty metres above the sea. Most of them guessed "
    "that it depended on how bright the lamp was. Then she drew a circle on the board, and a line "
    "that just touched it, and showed them that the answer depends on the size of the Earth. "
)


@cache
def download(model):
    return Path(subprocess.check_output([ROOT / "tools/download", model], text=True).strip())


def run(*command, status=0, cwd=None):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, encoding="utf-8", cwd=cwd)
    assert done.returncode == status, done.stderr
    return done


def finish_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path


def fractal(width, height):
    """Coloured shapes with detail at every scale, and no symmetry."""
    regions = [(-2, -1.1, 0.7, 0.9), (-1, -0.4, -0.4, 0.1), (-0.3, 0.5, 0.3, 1.2)]
    return Image.merge("RGB", [Image.effect_mandelbrot((width, height), r, 60) for r in regions])


def load(folder):
    return hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def reference_greedy(model, ids, count):
    tokens = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return [id for id in tokens[0, len(ids) :].tolist() if id != model.config.eos_token_id]


def chat_ids(folder, message):
    return hf.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": message}], add_generation_prompt=True, return_dict=False
    )


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert ((actual - expected).norm(dim=-1) <= 1e-4 * expected.norm(dim=-1)).all()


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_random(model_class, config, folder, tokenizer_from, **options):
    """Norms and biases are random too, so that leaving one out shows."""
    torch.manual_seed(1)
    model = model_class(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, **options)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(download(tokenizer_from) / name, folder)
    return model


def random_llama(folder, family="Llama", shard_size="1GB", **settings):
    config = getattr(hf, f"{family}Config")(
        vocab_size=49216,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        eos_token_id=2,
        **settings,
    )
    model_class = getattr(hf, f"{family}ForCausalLM")
    return save_random(model_class, config, folder, SMOL, max_shard_size=shard_size)


def random_ids():
    return torch.randint(49152, (2, 37), generator=torch.Generator().manual_seed(2))


LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
EXPERTS = {
    "family": "Qwen3Moe",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
LLAMAS = {
    "tied": {"tie_word_embeddings": True},
    "untied": {"tie_word_embeddings": False},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "sharded": {"shard_size": "100KB"},
    "wide heads": {"head_dim": 32},
    "llama 3 rope": {"rope_parameters": LLAMA3_ROPE},
    "mistral": {"family": "Mistral", "sliding_window": None},
    "qwen 2": {"family": "Qwen2"},
    "qwen 3": {"family": "Qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "qwen 3 experts": EXPERTS | {"norm_topk_prob": True},
    "qwen 3 experts in one layer": EXPERTS | {"norm_topk_prob": False, "mlp_only_layers": [0]},
}


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)
