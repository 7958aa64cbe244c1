"""Trains the demo's four contenders, into bin/demo/models. It takes a few minutes on a CPU.

They learn from the demo's generator under another seed. The story needs a failed exam, a near miss
and a clear win, so the checkpoints that play those parts are picked by their scores on the demo's suite.

Usage: train_demo.py PATH_TO_REGNAL
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import fixtures
import peer
from harness import execute

DEMO = Path(__file__).parent.parent / "bin" / "demo"
SIZE = [32, 32]
FAMILIES: dict[str, dict[str, Any]] = {
    "ViT": {
        "hidden_size": 24,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "num_hidden_layers": 1,
        "patch_size": 8,
    },
    "ConvNext": {
        "hidden_sizes": [12, 24],
        "depths": [1, 1],
        "num_stages": 2,
        "patch_size": 2,
        "layer_scale_init_value": 0.5,
    },
    "ResNet": {"embedding_size": 16, "hidden_sizes": [16, 24], "depths": [1, 1], "layer_type": "basic"},
}


def stage(regnal: str, folder: Path, *options: str) -> Path:
    subprocess.run([regnal, "demo-media", folder / "media", *options], check=True)
    return Path(shutil.copy(DEMO / "week-1.yaml", folder))


def train(family: str, steps: int, suite: Path, out: Path) -> list[Path]:
    """Returns a checkpoint for each fortieth of the way."""
    samples = peer.read_suite(suite)
    pixels = np.concatenate(
        list(peer.batches(samples, {"modality": "image", "preprocessing": {"resize": SIZE}}))
    ).transpose(0, 2, 3, 1)
    inputs = torch.from_numpy((pixels / 255 - fixtures.MEAN) / fixtures.STD).permute(0, 3, 1, 2).float()
    labels = torch.tensor([label for _, label, _ in samples])
    torch.manual_seed(0)
    model = fixtures.build(family, SIZE, FAMILIES[family])
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    checkpoints = []
    for step in range(1, steps + 1):
        batch = torch.randint(len(labels), (64,))
        optimiser.zero_grad()
        model.train()(inputs[batch], labels=labels[batch]).loss.backward()
        optimiser.step()
        schedule.step()
        if step % (steps // 40) == 0:
            checkpoints.append(out / f"{family}-{step}")
            fixtures.save(model.eval(), checkpoints[-1], SIZE)
    return checkpoints


def main(regnal: str, work: Path) -> None:
    transformers.logging.disable_progress_bar()
    training, test = stage(regnal, work / "train", "--seed=1", "--per-dataset=3000"), stage(regnal, work / "test")
    scores: dict[str, list[tuple[float, Path]]] = {}
    for family, steps in [("ViT", 200), ("ConvNext", 2400), ("ResNet", 4000)]:
        checkpoints = train(family, steps, training, work)
        lines = execute([regnal, "eval", "--json", "--no-cache", "--suite", test, "--model", *checkpoints]).lines
        scores[family] = sorted((line["sn34_score"], path) for line, path in zip(lines, checkpoints, strict=True))
        print(family, [round(score, 3) for score, _ in scores[family]])

    best, rivals = scores["ResNet"][-1], scores["ConvNext"]
    king, runner_up = max(
        (a, b) for a in rivals for b in rivals if 0.003 < b[0] - a[0] < 0.008 and b[0] < best[0] - 0.02
    )
    cast = {"hasty-vit": scores["ViT"][-1], "convnext-a": king, "convnext-b": runner_up, "resnet": best}
    for name, (score, path) in cast.items():
        print(f"{name} is {path.name}, with {score:.4f}")
        model = transformers.AutoModelForImageClassification.from_pretrained(path)
        fixtures.save(model, DEMO / "models" / name, SIZE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(str(Path(sys.argv[1]).resolve()), Path(folder))
