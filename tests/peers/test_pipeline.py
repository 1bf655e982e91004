"""Pipelines' blocks and the example `classify`, against Pillow, PyTorch and transformers.

Run as a program, it times the blocks beside those peers.
"""

import json
import os
import pathlib
import statistics
import tempfile
import timeit

import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from model_cases import download, fractal, run
from PIL import Image
from torch.nn import functional as F
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def run_stages(build, folder, values, *blocks, runs=1, resources=None):
    """The result of a chain of blocks, on symbolic sizes, and the milliseconds that it took."""
    shape = f"height,width,{values.shape[2]}" if values.ndim == 3 else "samples"
    dtype = "u8" if values.dtype == np.uint8 else "f32"
    stages = [{"type": "source", "outputs": f"{dtype}[{shape}]"}, *blocks, {"type": "sink"}]
    for i, stage in enumerate(stages):
        stages[i] = {"name": f"s{i}", "inputs": [f"s{i - 1}"] if i else []} | stage
    paths = [folder / name for name in ("pipeline.json", "in.npy", "out.npy")]
    paths[0].write_text(json.dumps({"resources": resources or {}, "stages": stages}))
    np.save(paths[1], values)
    done = run(build / "tests/pipeline/pipeline_tool", *paths, str(runs))
    return np.load(paths[2]), float(done.stdout.split()[0])


@pytest.fixture
def apply(build, tmp_path):
    return lambda *arguments, **options: run_stages(build, tmp_path, *arguments, **options)[0]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def scaled_size(height, width, shorter):
    return tuple(shorter * side // min(height, width) for side in (height, width))


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("size", [(375, 500), (2003, 1333), (57, 31), (256, 343), (1, 9)])
def test_resize_and_crop_are_pillows(apply, name, size):
    pixels = noise(*size, 3)
    height, width = scaled_size(*size, 256)
    expected = np.array(Image.fromarray(pixels).resize((width, height), FILTERS[name]))
    top, left = round((height - 224) / 2), round((width - 224) / 2)
    ours = apply(pixels, {"type": "resize", "shorter": 256, "crop": 224, "filter": name})
    differences = np.abs(ours.astype(int) - expected[top : top + 224, left : left + 224])
    # Pillow's weights are fixed-point, so a sum near a half may round the other way in each pass.
    assert differences.max() <= 1 and differences.mean() < 0.005


@pytest.mark.parametrize("name", FILTERS)
def test_resize_of_floats_is_torchs(apply, name):
    values = noise(97, 211, 5).astype(np.float32) / 255
    planes = torch.from_numpy(values).permute(2, 0, 1)[None].double()
    expected = F.interpolate(planes, (130, 40), mode=name, antialias=True)[0].permute(1, 2, 0)
    ours = apply(values, {"type": "resize", "size": [130, 40], "filter": name})
    np.testing.assert_allclose(ours, expected, atol=2e-6)


def test_top_five_are_pytorchs(build, apply, tmp_path):
    folder, path, saved = download("microsoft/resnet-50"), tmp_path / "a.jpg", tmp_path / "a.tgraph"
    fractal(1023, 700).save(path, quality=95)
    model = hf.AutoModelForImageClassification.from_pretrained(folder)
    processor = hf.AutoImageProcessor.from_pretrained(folder, backend="pil")
    with torch.no_grad():
        logits = model(**processor(Image.open(path), return_tensors="pt")).logits
    best = logits[0].softmax(0).topk(5)
    printed = run(build / "examples/classify", "--model", folder, "--save", saved, path).stdout
    assert [line.split(None, 2)[1:] for line in printed.splitlines()] == [
        [str(i), model.config.id2label[i]] for i in best.indices.tolist()
    ]
    # From the saved graph, and on the pixels of PyTorch's decoder, the chances agree too.
    whole = {"type": "model", "graph": "whole"}
    chances = apply(np.array(Image.open(path)), whole, resources={"whole": saved.name})
    np.testing.assert_allclose(chances[0], best.values, rtol=5e-3)


def test_an_onnx_file_is_a_model(apply, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        mean (float[n, 3, h, w] x) => (float[n, 3, 1, 1] y) { y = GlobalAveragePool(x) }""")
    onnx.save(model, tmp_path / "mean.onnx")
    pixels, blocks = noise(5, 7, 3), [{"type": "normalize"}, {"type": "model", "graph": "mean"}]
    ours = apply(pixels, *blocks, resources={"mean": "mean.onnx"})
    np.testing.assert_allclose(ours.ravel(), pixels.mean((0, 1)) / 255, rtol=1e-6)


def sound(seconds):
    """A loud sweep over faint noise, with a silence."""
    time = np.arange(int(16000 * seconds)) / 16000
    values = 0.5 * np.sin(2 * np.pi * 3900 * time**2 / seconds)
    values += np.random.default_rng(0).normal(0, 0.01, time.size)
    values[8000:12000] = 0
    return values.astype(np.float32)


@pytest.mark.parametrize("bands", [80, 128])
def test_log_mel_is_whispers(apply, bands):
    extractor, values = hf.WhisperFeatureExtractor(feature_size=bands), sound(3.007)
    ours = apply(values, {"type": "log_mel", "bands": bands, "drop_last": True})
    before_normalising = spectrogram(
        values,
        window_function(extractor.n_fft, "hann"),
        extractor.n_fft,
        extractor.hop_length,
        power=2.0,
        mel_filters=extractor.mel_filters,
        log_mel="log10",
    )[:, :-1]
    np.testing.assert_allclose(ours, before_normalising, atol=2e-3)
    features = extractor(values, sampling_rate=16000, padding=False).input_features[0]
    np.testing.assert_allclose((np.maximum(ours, ours.max() - 8) + 4) / 4, features, atol=5e-4)


def test_stft_and_htk_bands(apply):
    values, sizes = sound(1), {"size": 512, "hop": 100, "window": 401}
    window = torch.hann_window(401, dtype=torch.float64)
    spectrum = torch.stft(torch.tensor(values).double(), 512, 100, 401, window, return_complex=True)
    np.testing.assert_allclose(apply(values, {"type": "stft"} | sizes), spectrum.real, atol=1e-4)
    filters = mel_filter_bank(257, 40, 20, 7600, 16000, mel_scale="htk")
    expected = np.log(np.maximum(filters.T @ spectrum.abs().square().numpy(), 1e-6))
    bands = {"bands": 40, "low": 20, "high": 7600, "floor": 1e-6, "htk": True, "natural_log": True}
    ours = apply(values, {"type": "log_mel"} | sizes | bands)
    np.testing.assert_allclose(ours, expected, atol=2e-3)


def milliseconds(function, runs):
    return 1e3 * statistics.median(timeit.repeat(function, number=1, repeat=runs))


def time_resize(build, folder, size, runs):
    pixels, scaled = noise(*size, 3), scaled_size(*size, 256)
    image, planes = Image.fromarray(pixels), torch.from_numpy(pixels).permute(2, 0, 1)[None]
    block = {"type": "resize", "shorter": 256, "crop": 224, "filter": "bicubic"}
    ours = run_stages(build, folder, pixels, block, runs=runs)[1]
    pillow = milliseconds(lambda: image.resize(scaled[::-1], FILTERS["bicubic"]), runs)
    peer = milliseconds(lambda: F.interpolate(planes, scaled, mode="bicubic", antialias=True), runs)
    print(f"resize {size}: {ours:.2f} ms, Pillow {pillow:.2f}, PyTorch {peer:.2f}")


def time_log_mel(build, folder, seconds, runs):
    values, extractor = sound(seconds), hf.WhisperFeatureExtractor()
    ours = run_stages(build, folder, values, {"type": "log_mel", "drop_last": True}, runs=runs)[1]
    peer = milliseconds(lambda: extractor(values, sampling_rate=16000, padding=False), runs)
    print(f"log-mel of {seconds} s: {ours:.2f} ms, WhisperFeatureExtractor {peer:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        places = pathlib.Path(os.environ.get("TGRAPH_BUILD", "build")), pathlib.Path(scratch)
        time_resize(*places, (3000, 4000), 7)
        time_resize(*places, (375, 500), 101)
        time_log_mel(*places, 30, 31)
        time_log_mel(*places, 1, 301)
