"""Convolution, pooling, a CNN in training and the example `classify`, against PyTorch."""

import ctypes as c
import json
import random
import subprocess

import numpy as np
import pytest
import torch
import transformers as hf
from model_cases import download, fractal, run
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from test_ops import Axes, Library, Var, struct
from torch import nn
from torch.nn import functional as F

Pair = c.c_int64 * 2
Convolution = struct(
    stride=Pair,
    padding=Pair,
    dilation=Pair,
    groups=c.c_int64,
    same_size=c.c_bool,
    transposed=c.c_bool,
    output_padding=Pair,
    reserved=c.c_void_p * 4,
)
Pool = struct(
    window=Pair,
    stride=Pair,
    padding=Pair,
    dilation=Pair,
    round_up=c.c_bool,
    exclude_padding=c.c_bool,
    reserved=c.c_void_p * 4,
)
CASES = pytest.mark.parametrize("seed", range(24))


def assert_within(actual, expected, share):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= share * expected.norm()


@pytest.fixture
def compare(build):
    """Compares a function's result, and the gradients of the sum of its sines."""
    library = Library(build / "src/libtgraph.so")

    def check(name, options, theirs, *operands):
        ours = [library.var(operand.numpy()) for operand in operands]
        y = library.call(name, Var, *ours, c.byref(options))
        loss = library.call("sum", Var, library.call("sin", Var, y), Axes(all=True))
        results = [library("cast", y, library.call("var_dtype", c.c_int, y))]
        results += [library("grad_var", loss, operand) for operand in ours]
        expected = theirs(*(operand.requires_grad_() for operand in operands))
        gradients = torch.autograd.grad(expected.sin().sum(), operands)
        for result, value in zip(results, [expected, *gradients], strict=True):
            share = 1e-12 if value.dtype == torch.float64 else 2e-5
            assert_within(torch.from_numpy(result), value.detach(), share)

    yield check
    library.close()


def start(seed):
    """Gives the number of spatial axes, a dtype, and what draws a number for each axis."""
    torch.manual_seed(seed)
    random.seed(seed)
    axes, dtype = 1 + (seed % 3 > 0), torch.float64 if seed % 4 == 3 else torch.float32
    return axes, dtype, lambda low, high: tuple(random.randint(low, high) for _ in range(axes))


@CASES
@pytest.mark.parametrize("kind", ["plain", "same", "transposed"])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolution(compare, seed, kind):
    axes, dtype, draw = start(seed)
    groups, inputs, outputs = random.choice([(1, 3, 5), (2, 2, 3), (5, 1, 1), (1, 16, 17)])
    window, dilation = (draw(3, 3), draw(1, 1)) if inputs == 16 else (draw(1, 4), draw(1, 3))
    settings = {"dilation": dilation, "groups": groups}
    if kind != "same":
        settings |= {"stride": draw(1, 1 if inputs == 16 else 3), "padding": draw(0, 3)}
    if kind == "transposed":
        settings["output_padding"] = tuple(random.randrange(step) for step in settings["stride"])
    options = Convolution(**settings, same_size=kind == "same", transposed=kind == "transposed")
    settings.setdefault("padding", "same")
    sides = (groups * inputs, outputs) if kind == "transposed" else (groups * outputs, inputs)
    x = torch.randn(2, groups * inputs, *draw(10, 14), dtype=dtype)
    weight = torch.randn(*sides, *window, dtype=dtype) / inputs
    peer = getattr(F, f"conv{'_transpose' * (kind == 'transposed')}{axes}d")
    compare("convolve", options, lambda x, weight: peer(x, weight, **settings), x, weight)


@CASES
@pytest.mark.parametrize("kind", ["max", "average"])
def test_pooling(compare, seed, kind):
    axes, dtype, draw = start(seed)
    window, stride, round_up = draw(1, 4), draw(1, 4), random.random() < 0.5
    padding = tuple(random.randint(0, size // 2) for size in window)
    options = Pool(window, stride, padding, round_up=round_up)
    if kind == "max":
        options.dilation = dilation = draw(1, 2)
        settings = {"dilation": dilation}
    else:
        options.exclude_padding = random.random() < 0.5
        settings = {"count_include_pad": not options.exclude_padding}
    peer = getattr(F, f"{'max' if kind == 'max' else 'avg'}_pool{axes}d")
    with_ties = torch.randn(2, 3, *draw(7, 12), dtype=dtype).round()

    def theirs(x):
        return peer(x, window, stride, padding, ceil_mode=round_up, **settings)

    compare(f"{kind}_pool", options, theirs, with_ties)


class SmallCnn(nn.Module):
    """As in convolution_tool.c."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.residual = nn.Conv2d(16, 16, 3, padding=1)
        self.down = nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16)
        self.up = nn.ConvTranspose2d(16, 4, 2, stride=2)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        x = F.max_pool2d(self.norm(self.stem(x)).relu(), 2)
        x = self.up(F.silu(self.down((x + self.residual(x)).relu())))
        return self.head(F.avg_pool2d(x, 2).flatten(1))


def test_fifty_adamw_steps(build, tmp_path):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, labels = SmallCnn(), torch.randint(10, (50, 16))
    images = torch.randn(10, 3, 16, 16)[labels] + torch.randn(50, 16, 3, 16, 16)
    tensors = {f"model.{k}": v for k, v in model.state_dict().items() if "tracked" not in k}
    save_file(tensors | {"images": images, "labels": labels}, tmp_path / "cnn.safetensors")
    output = run(build / "tests/nn/convolution_tool", tmp_path / "cnn.safetensors").stdout

    optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.1), []
    for batch, answers in zip(images, labels, strict=True):
        loss = F.cross_entropy(model(batch), answers)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    assert [float(line) for line in output.split()] == pytest.approx(losses, abs=1e-3)


RESNET_50, RESNET_18 = "microsoft/resnet-50", "timm/resnet18.a1_in1k"


@pytest.fixture(scope="module")
def picture():
    return fractal(423, 310)


@pytest.fixture
def classify(build):
    def pixels_and_logits(folder, *paths):
        done = run(build / "examples/classify", "--model", folder, "--pixels", "--logits", *paths)
        rows = [torch.tensor(np.array(x.split(), np.float32)) for x in done.stdout.splitlines()]
        return torch.stack(rows[::2]).view(-1, 3, 224, 224), torch.stack(rows[1::2])

    return pixels_and_logits


def pixels_by_transformers(folder, paths):
    processor = hf.AutoImageProcessor.from_pretrained(folder, backend="pil")
    images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    return processor(images, return_tensors="pt").pixel_values


def test_resnet_50(build, classify, picture, tmp_path):
    folder, path = download(RESNET_50), tmp_path / "picture.jpg"
    picture.save(path, quality=90)
    model = hf.AutoModelForImageClassification.from_pretrained(folder)
    pixels, logits = classify(folder, path)
    with torch.no_grad():
        assert_within(logits, model(pixels).logits, 1e-4)
        # Two JPEG decoders differ by a level here and there.
        expected = model(pixels_by_transformers(folder, [path])).logits
    assert_within(logits, expected, 0.02)
    best = int(expected.argmax())
    first_line = run(build / "examples/classify", "--model", folder, path).stdout.splitlines()[0]
    assert first_line.split(None, 2)[1:] == [str(best), model.config.id2label[best]]


def test_pictures_as_people_save_them(classify, picture, tmp_path):
    paths = []

    def save(image, suffix, **options):
        paths.append(tmp_path / f"{len(paths)}.{suffix}")
        image.save(paths[-1], **options)

    for orientation in range(2, 9):
        exif = Image.Exif()
        exif.endian, exif[0x112] = "<>"[orientation % 2], orientation
        save(picture, "jpg", exif=exif)
    save(picture, "png", exif=exif)
    save(picture, "jpg", progressive=True)
    save(picture.convert("L"), "jpg")
    save(picture.convert("CMYK"), "jpg")
    save(picture.resize((31, 57)).convert("RGBA"), "png")
    folder = download(RESNET_50)
    pixels, _ = classify(folder, *paths)
    for ours, theirs in zip(pixels, pixels_by_transformers(folder, paths), strict=True):
        assert_within(ours, theirs, 0.005)


def test_resnet_18(classify, picture, tmp_path):
    folder = download(RESNET_18)
    picture.save(tmp_path / "picture.png")
    pixels, logits = classify(folder, tmp_path / "picture.png")
    weights = load_file(f"{folder}/model.safetensors")

    def unit(x, convolution, norm, stride=1):
        weight = weights[f"{convolution}.weight"]
        fields = ("running_mean", "running_var", "weight", "bias")
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return F.batch_norm(x, *(weights[f"{norm}.{field}"] for field in fields))

    x = F.max_pool2d(unit(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{i}" for stage in range(1, 5) for i in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = unit(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (unit(y, f"{block}.conv2", f"{block}.bn2") + x).relu()
    assert_within(logits, F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]), 1e-4)


def test_bad_input_is_named(build, tmp_path):
    def complaint(folder, path):
        command = [build / "examples/classify", "--model", folder, path]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
        assert done.returncode == 1 and not done.stdout
        return done.stderr

    (tmp_path / "notes.jpg").write_text("not a picture")
    assert "notes.jpg is not a JPEG" in complaint(download(RESNET_18), tmp_path / "notes.jpg")
    assert "absent.jpg: No such file" in complaint(download(RESNET_18), tmp_path / "absent.jpg")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    assert "model_type" in complaint(tmp_path, tmp_path / "notes.jpg")
