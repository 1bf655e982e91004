"""Convolutional networks from both of PyTorch's exporters, and a voice, against ONNX Runtime."""

import pytest
import torch
from onnx_cases import Model

import convolutional_exports as exports
from convolutional_rows import piper_file, piper_inputs

ANY_SIZE = [(1, 224, 224), (3, 33, 70), (2, 97, 64)]
NETWORKS = {
    "resnet-basic": lambda: exports.resnet(
        layer_type="basic", embedding_size=16, depths=[2, 1], hidden_sizes=[16, 40]
    ),
    "resnet-bottleneck": lambda: exports.resnet(depths=[1, 2], hidden_sizes=[64, 128]),
    "mobilenet3": lambda: exports.mobilenet_v3([exports.V3_BLOCKS[i] for i in (0, 1, 3, 4, 6, 7)]),
}


def export(build, folder, network, open_axes, dynamo):
    exportable = exports.classifier(network, open_axes)
    exportable.export(folder / "model.onnx", dynamo)
    return Model(build, folder / "model.onnx", folder), exportable.inputs


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_classifiers(build, tmp_path, name, dynamo):
    torch.manual_seed(0)
    model, inputs = export(build, tmp_path, NETWORKS[name](), exports.ANY_IMAGE, dynamo)
    for sizes in ANY_SIZE:
        model.check(inputs(*sizes), tolerance=1e-4)


def test_convolutions_take_in_the_padding_of_mobilenet2(build, tmp_path):
    torch.manual_seed(0)
    network = exports.mobilenet_v2(depth_multiplier=0.35)
    model, inputs = export(build, tmp_path, network, {0: "batch"}, False)
    assert model.op_counts()["concat"] == 0
    for batch in (1, 3):
        model.check(inputs(batch), tolerance=1e-4)


def test_piper(build, tmp_path):
    model = Model(build, piper_file(), tmp_path)
    for phonemes in (1, 9, 70):
        model.check(piper_inputs(phonemes), tolerance=1e-4)
