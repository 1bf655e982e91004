"""Losses, layers and optimizers against PyTorch, and the examples that train."""

import math
import signal
import subprocess
from pydoc_data.topics import topics
from xml.etree import ElementTree

import pytest
import torch
from model_cases import ROOT, run
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F

ADAMW, ADAM, SGD = "--method=0", "--method=1", "--method=2"
PROSE = "".join(topics[name] for name in ("types", "specialnames", "compound", "execmodel"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def ours(build, tmp_path):
    """Trains from the state of `model`, and gives the losses and the last state."""

    def train(name, model, inputs, labels, *options):
        tensors = {f"model.{key}": value.clone() for key, value in state_of(model).items()}
        tensors |= {"inputs": inputs.contiguous(), "labels": labels.clone()}
        before, after = tmp_path / "before.safetensors", tmp_path / "after.safetensors"
        save_file(tensors, before)
        output = run(build / "tests/nn/training_tool", *options, name, before, after).stdout
        return [float(line) for line in output.split()], load_file(after)

    return train


def state_of(model):
    return {key: value for key, value in model.state_dict().items() if "tracked" not in key}


def assert_same_state(state, model, tolerance):
    assert state.keys() == state_of(model).keys()
    for key, value in state_of(model).items():
        torch.testing.assert_close(state[key], value, rtol=tolerance, atol=tolerance)


def model_of(**parts):
    model = nn.Module()
    for name, part in parts.items():
        setattr(model, name, nn.Parameter(part) if torch.is_tensor(part) else part)
    return model


@pytest.fixture
def check_gradients(ours):
    """One SGD step at a rate of 1 subtracts the gradients. `shift` gets those of the input."""

    def check(name, model, x, labels, loss_of, *options):
        model.shift = nn.Parameter(torch.zeros_like(x))
        losses, state = ours(name, model, x[None], labels[None], SGD, "--rate=1", *options)
        loss = loss_of(x + model.shift)
        loss.backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        tolerance = 1e-10 if x.dtype == torch.float64 else 1e-4
        assert losses == pytest.approx([loss.item()], rel=tolerance, abs=tolerance)
        assert_same_state(state, model, tolerance)

    return check


DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
REDUCTIONS = pytest.mark.parametrize("number, reduction", list(enumerate(["mean", "sum", "none"])))
NO_LABELS = torch.zeros(1)


@DTYPES
@REDUCTIONS
@pytest.mark.parametrize("ignored", [-100, 0])
def test_cross_entropy(check_gradients, dtype, number, reduction, ignored):
    x, labels = 3 * torch.randn(3, 5, 37, dtype=dtype), torch.randint(37, (3, 5))
    labels[1, 2:] = ignored

    def loss_of(x):
        options = {"ignore_index": ignored, "reduction": reduction}
        return F.cross_entropy(x.transpose(1, 2), labels, **options).sin().sum()

    options = ["--symbolic", f"--reduction={number}", *["--ignore=0"] * (ignored == 0)]
    check_gradients("cross_entropy", model_of(), x, labels, loss_of, *options)


@DTYPES
@REDUCTIONS
@pytest.mark.parametrize(
    "name, peer",
    [("squared_error", F.mse_loss), ("binary_cross_entropy", F.binary_cross_entropy_with_logits)],
)
def test_losses_of_elements(check_gradients, dtype, number, reduction, name, peer):
    x, targets = torch.randn(4, 6, dtype=dtype), torch.rand(4, 6, dtype=dtype)
    x[0, 0] = 0
    if name == "binary_cross_entropy":
        x[1, :2], targets[1, :2] = torch.tensor([200, -200]), torch.tensor([1, 0])

    def loss_of(x):
        return peer(x, targets, reduction=reduction).sin().sum()

    check_gradients(name, model_of(), x, targets, loss_of, f"--reduction={number}")


def randomized(layer):
    for value in state_of(layer).values():
        value.uniform_(0.5, 1.5)
    return layer


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(5, 4), (3, 4, 7), (3, 4, 5, 2)])
def test_batch_norm(check_gradients, training, shape):
    layer = randomized((nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(4)).train(training)
    x, options = 2 * torch.randn(shape) + 3, ["--training"] * training
    model = model_of(layer=layer)
    check_gradients("batch_norm", model, x, NO_LABELS, lambda x: layer(x).sin().sum(), *options)


@DTYPES
@pytest.mark.parametrize("shape", [(2, 6), (3, 6, 5, 2)])
def test_group_norm(check_gradients, dtype, shape):
    layer = randomized(nn.GroupNorm(2, 6, dtype=dtype))
    x = torch.randn(shape, dtype=dtype)
    model = model_of(layer=layer)
    check_gradients("group_norm", model, x, NO_LABELS, lambda x: layer(x).sin().sum())


@DTYPES
@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize("layers, directions, bias", [(1, 1, True), (2, 2, True), (2, 1, False)])
def test_recurrent_layers(check_gradients, dtype, name, layers, directions, bias):
    options = {"batch_first": True, "bidirectional": directions == 2, "dtype": dtype}
    layer = (nn.LSTM if name == "lstm" else nn.GRU)(5, 4, layers, bias, **options)
    names = ["hidden", "cell"][: 1 + (name == "lstm")] if layers > 1 else []
    first = {name: torch.randn(layers * directions, 3, 4, dtype=dtype) for name in names}
    model = model_of(layer=layer, **first)

    def loss_of(x):
        states = tuple(getattr(model, name) for name in names)
        outputs, last = layer(x, states[0] if len(states) == 1 else states or None)
        last = last if name == "lstm" else [last]
        return outputs.cumsum(1).cumsum(2).sin().sum() + sum(s.cumsum(0).sin().sum() for s in last)

    x = torch.randn(3, 6, 5, dtype=dtype)
    check_gradients(name, model, x, torch.zeros(len(x)), loss_of, "--symbolic")


def descend(model, optimizer, losses_of, clip=None, accumulate=1, factor=lambda step: 1):
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    losses = []
    for loss in losses_of:
        losses.append(loss.item())
        (loss / accumulate).backward()
        if len(losses) % accumulate == 0:
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    return losses


def warm_then(shape, warmup, steps, floor):
    def factor(step):
        if step < warmup:
            return (step + 1) / warmup
        return floor + (1 - floor) * shape(min((step - warmup) / (steps - warmup), 1))

    return factor


def cosine(progress):
    return (1 + math.cos(math.pi * progress)) / 2


@pytest.mark.parametrize(
    "options, peer, settings, loop",
    [
        ([], torch.optim.AdamW, {"weight_decay": 0}, {}),
        (["--weight-decay=0.3"], torch.optim.AdamW, {"weight_decay": 0.3}, {}),
        ([ADAM, "--weight-decay=0.3"], torch.optim.Adam, {"weight_decay": 0.3}, {}),
        ([SGD, "--weight-decay=0.3"], torch.optim.SGD, {"weight_decay": 0.3}, {}),
        ([SGD, "--momentum=0.9"], torch.optim.SGD, {"momentum": 0.9}, {}),
        (
            [SGD, "--momentum=0.8", "--nesterov", "--clip=1"],
            torch.optim.SGD,
            {"momentum": 0.8, "nesterov": True},
            {"clip": 1},
        ),
        (
            [ADAM, "--accumulate=3", "--clip=0.5", "--warmup=2"],
            torch.optim.Adam,
            {},
            {"accumulate": 3, "clip": 0.5, "factor": lambda step: min((step + 1) / 2, 1)},
        ),
        (
            [SGD, "--decay=1", "--warmup=4", "--steps=15", "--floor=0.2"],
            torch.optim.SGD,
            {},
            {"factor": warm_then(lambda progress: 1 - progress, 4, 15, 0.2)},
        ),
    ],
)
def test_optimizers(ours, options, peer, settings, loop):
    model = model_of(layer=nn.Linear(6, 3, dtype=torch.float64))
    x, y = torch.randn(20, 4, 6).double(), torch.randn(20, 4, 3).double()
    losses, state = ours("linear", model, x, y, "--rate=0.05", *options)
    steps = (F.mse_loss(model.layer(x), y) for x, y in zip(x, y, strict=True))
    expected = descend(model, peer(model.parameters(), lr=0.05, **settings), steps, **loop)
    assert losses == pytest.approx(expected, rel=1e-10)
    assert_same_state(state, model, 1e-10)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class GPT(nn.Module):
    def __init__(self, width, context):
        super().__init__()
        self.bytes, self.places = nn.Embedding(256, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256, bias=False)
        self.bytes.weight = self.head.weight

    def forward(self, ids):
        return self.head(self.norm(self.blocks(self.bytes(ids) + self.places.weight)))


def test_fifty_adamw_steps_of_a_transformer(ours):
    model = GPT(width=32, context=24)
    text = torch.tensor(list(PROSE.encode()[: 50 * 8 * 25])).view(50, 8, 25)
    ids, labels = text[..., :-1], text[..., 1:].contiguous()
    options = ["--rate=0.01", "--weight-decay=0.1", "--group=**.bias", "--group-rate=0.003"]
    options += ["--clip=1", "--decay=2", "--warmup=5", "--steps=50", "--floor=0.1", "--symbolic"]
    losses, _ = ours("gpt", model, ids, labels, *options)

    named = list(model.named_parameters())
    groups = [
        {"params": [p for name, p in named if "bias" not in name], "weight_decay": 0.1},
        {"params": [p for name, p in named if "bias" in name], "weight_decay": 0, "lr": 0.003},
    ]
    steps = (F.cross_entropy(model(x).mT, y) for x, y in zip(ids, labels, strict=True))
    schedule = warm_then(cosine, 5, 50, 0.1)
    expected = descend(model, torch.optim.AdamW(groups, lr=0.01), steps, clip=1, factor=schedule)
    assert expected[-1] < 0.6 * expected[0]
    assert losses == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def prose(tmp_path):
    (tmp_path / "prose.txt").write_text(PROSE, encoding="utf-8")
    return tmp_path / "prose.txt"


def held_out_losses(output):
    """The first and the last."""
    lines = output.splitlines()
    assert lines[-1].startswith("held-out loss: ")
    return float(lines[0].split()[3]), float(lines[-1].split()[-1])


TINY = ["--layers=1", "--width=32", "--tokens=32", "--batch=8", "--dropout=0.1"]


def test_train_learns_and_resumes_bit_for_bit(build, tmp_path, prose):
    command = [build / "examples/train", *TINY, "--steps=400", prose]
    whole = run(*command, "--checkpoint=whole", cwd=tmp_path)
    first, last = held_out_losses(whole.stdout)
    assert first == pytest.approx(math.log(256), abs=0.1) and last < 2.8
    lines = ElementTree.parse(tmp_path / "loss.svg").findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [400, 11]

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--checkpoint=parts"], cwd=tmp_path, **pipes) as process:
        process.stdout.readline(), process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "the same command resumes" in process.communicate()[1]
    assert "resuming parts at step" in run(*command, "--checkpoint=parts", cwd=tmp_path).stderr
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


def test_train_refuses_bad_input(build, tmp_path, prose):
    def refusal(*words):
        return run(build / "examples/train", *TINY, *words, status=1, cwd=tmp_path).stderr

    (tmp_path / "short").write_text("Too short.")
    assert "the text has 10 tokens" in refusal("short")
    assert "cannot read absent" in refusal("absent")
    assert "cannot write absent/loss.svg" in refusal("--curve=absent/loss.svg", prose)
    assert "cannot resume from short" in refusal("--checkpoint=short", prose)
    assert (tmp_path / "short").read_text() == "Too short."
    run(build / "examples/train", *TINY, "--steps=2", "--checkpoint=saved", prose, cwd=tmp_path)
    assert "but in the source it is" in refusal("--checkpoint=saved", "--width=64", prose)
    assert "it is at step 2" in refusal("--checkpoint=saved", "--steps=1", prose)


def test_finetune_lowers_the_loss_of_a_real_model(build, tmp_path):
    folder = run(ROOT / "tools/download", "HuggingFaceTB/SmolLM2-135M-Instruct").stdout.strip()
    rows = (f"Parcel {i * 37 % 100} went to the lighthouse by zeppelin.\n" for i in range(100))
    (tmp_path / "log.txt").write_text("".join(rows))
    options = ["--model", folder, "--steps=6", "--batch=1", "--tokens=32", "--rate=0.002"]
    output = run(build / "examples/finetune", *options, "log.txt", cwd=tmp_path).stdout
    first, last = held_out_losses(output)
    assert last < 0.5 * first
    adapters = load_file(tmp_path / "adapter.safetensors")
    assert len(adapters) == 30 * 7 * 2
    assert adapters["model.layers.0.mlp.up_proj.lora_B.weight"].shape == (1536, 8)

    generate = [build / "examples/generate", "--model", folder, "--bits=4", "--temperature=0"]
    generate += ["--raw", "--tokens=8", "Parcel 5 went to the"]
    assert "lighthouse" not in run(*generate).stdout
    assert "lighthouse" in run(*generate, "--lora", tmp_path / "adapter.safetensors").stdout
