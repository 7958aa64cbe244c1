"""What validators run today: Pillow, OpenCV, prefetch threads, batches of 32, and a pass for each model.

Usage: peer.py pytorch|onnxruntime cpu|cuda SUITE PACKAGE...
Prints a line for each model, then one with the seconds taken after the imports.
"""

import hashlib
import io
import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow.parquet
import yaml
from PIL import Image

CLASSES = ["real", "synthetic", "semisynthetic"]
SHARES = {"public": 0.5, "holdout": 0.3, "gasstation": 0.2}
BATCH = 32
THREADS = os.cpu_count() or 1

Array = Any
Model = Callable[[Array], Array]
Loader = Callable[[Path, dict[str, Any]], Model]
# A group, a label, and a file or its bytes.
Sample = tuple[str, int, Path | bytes]


def read_suite(path: Path) -> list[Sample]:
    samples: list[Sample] = []
    for dataset in yaml.safe_load(path.read_text())["datasets"]:
        name, label = dataset["name"], CLASSES.index(dataset["media_type"])
        group = "holdout" if "-holdout-" in name else "gasstation" if "gasstation" in name else "public"
        for file in sorted((path.parent / dataset["path"]).iterdir()):
            if file.suffix == ".parquet":
                cells = pyarrow.parquet.read_table(file).column("image").to_pylist()
                samples += [(group, label, cell["bytes"] if isinstance(cell, dict) else cell) for cell in cells]
            else:
                samples.append((group, label, file))
    return samples


def preprocess(media: Path | bytes, size: list[int]) -> Array:
    pixels = np.asarray(Image.open(io.BytesIO(media) if isinstance(media, bytes) else media).convert("RGB"))
    height, width = pixels.shape[:2]
    scale = min(height / size[0], width / size[1])
    rows, columns = min(round(scale * size[0]), height), min(round(scale * size[1]), width)
    top, left = (height - rows) // 2, (width - columns) // 2
    crop = pixels[top : top + rows, left : left + columns]
    return cv2.resize(crop, size[::-1], interpolation=cv2.INTER_LINEAR).transpose(2, 0, 1)


def batches(samples: list[Sample], size: list[int]) -> Iterator[Array]:
    def prepare(start: int) -> Array:
        return np.stack([preprocess(media, size) for *_, media in samples[start : start + BATCH]])

    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[Array]] = deque()
        for start in range(0, len(samples), BATCH):
            ahead.append(pool.submit(prepare, start))
            if len(ahead) > 2 * THREADS:
                yield ahead.popleft().result()
        yield from (batch.result() for batch in ahead)


def normalisation(settings: dict[str, Any]) -> list[Array]:
    values = settings["preprocessing"]["normalize"]
    return [np.array(values[key], np.float32).reshape(1, 3, 1, 1) for key in ("mean", "std")]


def pytorch(device: str, exact: bool = False) -> Loader:
    """With `exact`, it computes in true fp32 whatever the package's precision."""
    import torch
    import transformers
    from transformers import ConvNextForImageClassification, ResNetForImageClassification, ViTForImageClassification

    transformers.logging.disable_progress_bar()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = not exact
    families = [ConvNextForImageClassification, ResNetForImageClassification, ViTForImageClassification]

    def load(path: Path, settings: dict[str, Any]) -> Model:
        dtype = getattr(torch, "float32" if exact else settings.get("dtype", "float32"))
        name = json.loads((path / "config.json").read_text())["architectures"][0]
        family: Any = next(family for family in families if family.__name__ == name)
        model = family.from_pretrained(path, dtype=dtype).to(device).eval()
        mean, std = (torch.from_numpy(values).to(device) for values in normalisation(settings))

        def logits(batch: Array) -> Array:
            with torch.inference_mode():
                pixels = (torch.from_numpy(batch).to(device) / 255 - mean) / std
                return model(pixels.to(dtype)).logits.float().cpu().numpy()

        return logits

    return load


def onnxruntime(device: str) -> Loader:
    import onnxruntime

    def load(path: Path, settings: dict[str, Any]) -> Model:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        providers = [f"{device.upper()}ExecutionProvider"]
        session = onnxruntime.InferenceSession(path.parent / f"{path.name}.onnx", options, providers)
        (mean, std), name = normalisation(settings), session.get_inputs()[0].name
        return lambda batch: session.run(None, {name: (batch.astype(np.float32) / 255 - mean) / std})[0]

    return load


def run(load: Loader, path: Path, samples: list[Sample]) -> Array:
    settings = yaml.safe_load((path / "model_config.yaml").read_text())
    model = load(path, settings)
    return np.concatenate([model(batch) for batch in batches(samples, settings["preprocessing"]["resize"])])


def sn34_score(logits: Array, samples: list[Sample]) -> float:
    groups, labels = (np.array([sample[field] for sample in samples]) for field in (0, 1))
    weights = np.zeros(len(samples))
    for group in set(groups):
        weights[groups == group] = SHARES[group] / (groups == group).sum()
    weights /= weights.sum()
    powers = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
    brier = weights @ ((powers / powers.sum(1, keepdims=True) - np.eye(3)[labels]) ** 2).sum(1)
    confusion = np.zeros((3, 3))
    np.add.at(confusion, (labels, logits.argmax(1)), weights)
    truths, guesses = confusion.sum(1), confusion.sum(0)
    variances = (1 - truths @ truths) * (1 - guesses @ guesses)
    mcc = (confusion.trace() - truths @ guesses) / variances**0.5 if variances > 1e-12 else 0.0
    return float(max(1e-12, ((mcc + 1) / 2) ** 1.2 * max(0.0, 1 - 1.5 * brier) ** 1.8) ** 0.5)


def digests(samples: list[Sample]) -> list[str]:
    return [hashlib.sha256(m if isinstance(m, bytes) else m.read_bytes()).hexdigest() for *_, m in samples]


def main(runtime: str, device: str, suite: str, *packages: str) -> None:
    load = pytorch(device) if runtime == "pytorch" else onnxruntime(device)
    start = time.perf_counter()
    samples = read_suite(Path(suite))
    for path in map(Path, packages):
        score = sn34_score(run(load, path, samples), samples)
        print(json.dumps({"model": path.name, "samples": len(samples), "sn34_score": score}))
    print(json.dumps({"seconds_after_imports": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
