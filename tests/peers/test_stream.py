"""Models that PyTorch exports, streamed in chunks, against PyTorch on the whole sequence."""

import subprocess
import warnings
import wave

import numpy as np
import pytest
import torch
from torch import nn

WIDTH = 8


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell(WIDTH, WIDTH, num_layers=2, batch_first=True)
        self.head = nn.Linear(WIDTH, 3)

    def forward(self, x):
        return self.head(self.cell(x.transpose(1, 2))[0]).log_softmax(-1)


class Causal(nn.Module):
    def __init__(self, dilation):
        super().__init__()
        self.margin = 2 * dilation
        self.convolution = nn.Conv1d(WIDTH, 2 * WIDTH, 3, dilation=dilation)

    def forward(self, x):
        return x + nn.functional.glu(self.convolution(nn.functional.pad(x, (self.margin, 0))), 1)


def padded(mode):
    return [nn.Conv1d(WIDTH, WIDTH, 5, padding=2, padding_mode=mode), nn.Tanh()]


MODELS = {
    "padding": lambda: [*padded("reflect"), *padded("replicate"), *padded("zeros")],
    "causal": lambda: [Causal(1), Causal(2), Causal(4), nn.ConstantPad1d((1, 3), 0.5)],
    "strides": lambda: [
        nn.Conv1d(WIDTH, WIDTH, 4, 2, 1, groups=2),
        nn.BatchNorm1d(WIDTH),
        nn.MaxPool1d(3, 2, 1),
        nn.AvgPool1d(3, 1, 1),
        nn.ConvTranspose1d(WIDTH, WIDTH, 4, 2, 1),
    ],
    "averages": lambda: [
        nn.AvgPool1d(5, 1, 2, count_include_pad=False),
        nn.AvgPool1d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool1d(2, 2, ceil_mode=True),
    ],
    "lstm": lambda: [*padded("zeros"), Recurrent(nn.LSTM)],
    "gru": lambda: [*padded("zeros"), Recurrent(nn.GRU)],
}


@pytest.mark.parametrize("name", MODELS)
def test_an_export_streams(build, tmp_path, name):
    torch.manual_seed(1)
    model = nn.Sequential(*MODELS[name]()).eval()
    file, given, result = (tmp_path / each for each in ("model.onnx", "x.npy", "y.npy"))
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {2: "time"}}}
        torch.onnx.export(model, (torch.randn(1, WIDTH, 20),), file, dynamo=False, **names)
    for length, chunk in ((37, 4), (48, 12)):
        x = torch.randn(1, WIDTH, length)
        np.save(given, x.numpy())
        command = [build / "tests/bench/bench_stream", file, given, "--result", result]
        subprocess.run([*command, "--chunk", str(chunk)], check=True)
        np.testing.assert_allclose(np.load(result), model(x).detach().numpy(), atol=1e-5)


def test_listen_prints_the_same_for_any_chunk(build, tmp_path):
    """One chunk of 1000 steps holds the whole file."""
    rate, seconds = 44100, 1.5
    time = np.arange(int(rate * seconds)) / rate
    sweep = np.sin(2 * np.pi * 2000 * time**2) * 8000
    noise = np.random.default_rng(1).normal(0, 1000, len(time))
    with wave.open(str(tmp_path / "sweep.wav"), "wb") as file:
        file.setparams((2, 2, rate, 0, "NONE", ""))
        file.writeframes(np.stack([sweep, noise], 1).astype("<i2").tobytes())
    command = [build / "examples/listen", tmp_path / "sweep.wav", "--exact", "--steps"]
    texts = {subprocess.check_output([*command, steps], text=True) for steps in ("1", "7", "1000")}
    assert len(texts) == 1
    lines = texts.pop().splitlines()
    assert len(lines) == seconds * 50
    assert len({line.partition("class")[2] for line in lines}) > 10
