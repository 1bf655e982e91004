"""Fixtures that run `generate` and models_tool."""

import numpy as np
import pytest
import torch
from model_cases import run


@pytest.fixture
def generate(build):
    return lambda folder, *words, status=0: run(
        build / "examples/generate", "--model", folder, *words, status=status
    )


@pytest.fixture
def greedy(generate):
    def ids(folder, prompt, count, *words):
        words = ("--bits=32", "--temperature=0", "--ids", f"--tokens={count}", *words, prompt)
        return [int(word) for word in generate(folder, *words).stdout.split()]

    return ids


@pytest.fixture
def logits(build, tmp_path):
    def compute(folder, ids, *words):
        files = tmp_path / "ids.npy", tmp_path / "logits.npy"
        np.save(files[0], ids.numpy())
        run(build / "tests/examples/models_tool", "--model", folder, *words, *files)
        return torch.from_numpy(np.load(files[1]))

    return compute
