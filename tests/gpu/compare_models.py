"""Times BERT and ResNet-50 on a GPU, from host to host, beside PyTorch at equal precision."""

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from compare_cuda import CudaGraph, median_seconds

TOKENS, SIDE = 128, 224
BATCHES = (1, 32)


def pytorch_seconds(forward: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> float:
    """In a CUDA graph. Like ours, the inputs come from memory that is not pinned."""
    on_card = [value.cuda() for value in inputs]
    run = CudaGraph(lambda: forward(*on_card))
    result = torch.empty_like(run(), device="cpu").pin_memory()

    def work() -> None:
        for place, value in zip(on_card, inputs, strict=True):
            place.copy_(value, non_blocking=True)
        result.copy_(run(), non_blocking=True)

    return median_seconds(work)


def our_seconds(program: Path, *options: str) -> float:
    command = [str(program), "--device", "cuda", "--repetitions", "5", *options]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return statistics.median(map(float, lines.splitlines()[-1].split()[1:])) / 1e3


def compare(programs: Path, folder: Path) -> None:
    bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False).eval()
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig()).eval()
    for name, model in (("bert", bert), ("resnet", resnet)):
        model.save_pretrained(folder / name)
        model.cuda()

    def encode(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = bert.encoder(bert.embeddings(ids), mask[:, None, None])[0]
        return hidden

    def classify(images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = resnet(images).logits
        return logits

    torch.backends.cudnn.benchmark = True
    for is_fast in (False, True):
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_fast
        for batch in BATCHES:
            ids = torch.randint(30000, (batch, TOKENS))
            peers = {
                "bert": pytorch_seconds(encode, ids, ids >= 0),
                "resnet": pytorch_seconds(classify, torch.rand(batch, 3, SIDE, SIDE)),
            }
            for name, peer in peers.items():
                options = ["--batch", str(batch), *["--fast"] * is_fast, str(folder / name)]
                options += ["--tokens", str(TOKENS)] * (name == "bert")
                own = our_seconds(programs / f"bench_{name}", *options)
                print(
                    f"{name}, {'tf32' if is_fast else 'f32'}, batch {batch}: {own * 1e3:.2f} ms; "
                    f"PyTorch {peer * 1e3:.2f} ms; {peer / own:.2f}x",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of bench_bert and bench_resnet")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        compare(parser.parse_args().programs, Path(folder))


if __name__ == "__main__":
    main()
