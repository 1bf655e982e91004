"""Convolutional networks from ONNX files, beside ONNX Runtime."""

from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from bench import Bench, Task
from onnx_rows import Inputs, compare_runs, task
from results import Row


def piper_file() -> Path:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def piper_inputs(phonemes: int) -> Inputs:
    """With both noise scales at zero, so that each runtime makes the same sound."""
    return {
        "input": np.random.default_rng(0).integers(1, 60, (1, phonemes)),
        "input_lengths": np.array([phonemes], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def measure_piper(phonemes: int, bench: Bench, row: Row) -> None:
    compare_runs(bench, row, piper_file(), piper_inputs(phonemes))


def measure_classifier(name: str, batch: int, side: int, bench: Bench, row: Row) -> None:
    def export(path: Path) -> None:
        """PyTorch takes seconds to import, so only a missing file does."""
        import convolutional_exports

        convolutional_exports.PUBLISHED[name]().export(path, True)

    pixels = np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)
    compare_runs(bench, row, bench.cached_file(f"{name}.onnx", export), {"pixel_values": pixels})


def tasks() -> list[Task]:
    classifiers = [
        ("11/18", "resnet18", 1, 224, 1.5, "ResNet-18, one image"),
        ("11/50", "resnet50", 1, 224, 1.2, "ResNet-50, one image"),
        ("mobilenet2/1", "mobilenet2", 1, 224, 1, "MobileNetV2, one image"),
        ("mobilenet2/8", "mobilenet2", 8, 224, 1, "MobileNetV2, 8 images"),
        ("mobilenet3/1", "mobilenet3", 1, 224, 1, "MobileNetV3-Large, one image"),
        ("mobilenet3/96", "mobilenet3", 1, 96, 1, "MobileNetV3-Large, 96 x 96"),
        ("mobilenet3/512", "mobilenet3", 1, 512, 1, "MobileNetV3-Large, 512 x 512"),
    ]
    return [
        *(
            task(key, work, target, partial(measure_classifier, name, batch, side))
            for key, name, batch, side, target, work in classifiers
        ),
        *(
            task(f"piper/{count}", f"Piper, {count} phonemes", 1, partial(measure_piper, count))
            for count in (10, 200)
        ),
    ]
