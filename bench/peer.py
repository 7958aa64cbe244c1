"""What validators run today: Pillow, PyAV, OpenCV, prefetch threads, batches, and a pass for each model.

Usage: peer.py pytorch|onnxruntime cpu|cuda SUITE PACKAGE...
Prints a line for each model, then one with the seconds taken after the imports.
"""

import hashlib
import io
import itertools
import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow.parquet
import yaml
from PIL import Image

CLASSES = ["real", "synthetic", "semisynthetic", "rendered"]
SHARES = {"public": 0.5, "holdout": 0.3, "gasstation": 0.2}
BATCHES = {"image": 32, "video": 4, "audio": 16}
# As OpenCV converts a frame.
RGB: dict[str, Any] = {"format": "rgb24", "interpolation": "BICUBIC"}
AUDIO_SAMPLES = 96_000
FAMILIES = [f"{name}ForImageClassification" for name in ["ConvNext", "ResNet", "ViT", "Swin", "Dinov2", "CLIP"]]
FAMILIES += ["VideoMAEForVideoClassification", "ASTForAudioClassification"]
FAMILIES += [f"{name}ForSequenceClassification" for name in ["Wav2Vec2", "WavLM"]]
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
    return fit(np.asarray(Image.open(io.BytesIO(media) if isinstance(media, bytes) else media).convert("RGB")), size)


def fit(pixels: Array, size: list[int]) -> Array:
    height, width = pixels.shape[:2]
    scale = min(height / size[0], width / size[1])
    rows, columns = min(round(scale * size[0]), height), min(round(scale * size[1]), width)
    top, left = (height - rows) // 2, (width - columns) // 2
    crop = pixels[top : top + rows, left : left + columns]
    return cv2.resize(crop, size[::-1], interpolation=cv2.INTER_LINEAR).transpose(2, 0, 1)


def watch(media: Path | bytes, size: list[int], count: int, rate: float | None = None) -> Array:
    """A video is decoded in this process, and only as far as it is needed."""
    if isinstance(media, Path) and media.is_dir():
        frames = [preprocess(frame, size) for frame in sorted(media.iterdir())[:count]]
    else:
        with av.open(io.BytesIO(media) if isinstance(media, bytes) else media) as video:
            step = max(1, round(float(video.streams.video[0].average_rate or 30) / rate)) if rate else 1
            taken = itertools.islice(video.decode(video=0), 0, (count - 1) * step + 1, step)
            frames = [fit(np.rot90(frame.to_ndarray(**RGB), frame.rotation // 90), size) for frame in taken]
    return np.stack(frames + frames[-1:] * (count - len(frames)))


def listen(media: Path | bytes) -> Array:
    """With ffmpeg's libraries in this process, which is quicker than upstream's command line."""
    resampler = av.AudioResampler("flt", "mono", 16_000)
    with av.open(io.BytesIO(media) if isinstance(media, bytes) else media) as sound:
        parts = [part for frame in [*sound.decode(audio=0), None] for part in resampler.resample(frame)]
    wave = np.concatenate([part.to_ndarray()[0] for part in parts])
    wave = wave[max(0, len(wave) - AUDIO_SAMPLES) // 2 :][:AUDIO_SAMPLES]
    return np.pad(wave, (0, AUDIO_SAMPLES - len(wave)))


def reader(settings: dict[str, Any]) -> Callable[[Path | bytes], Array]:
    how = settings["preprocessing"]
    if settings["modality"] == "video":
        return lambda media: watch(media, how["resize"], how["num_frames"], how.get("frame_rate"))
    if settings["modality"] == "image":
        return lambda media: preprocess(media, how["resize"])
    import transformers

    if mel := how.get("log_mel"):
        extract: Any = transformers.ASTFeatureExtractor(
            1, 16_000, mel["bins"], mel["frames"], 0, True, mel["mean"], mel["std"] / 2
        )
    else:
        extract = transformers.Wav2Vec2FeatureExtractor(do_normalize=how.get("standardize", False))
    return lambda media: extract(listen(media), sampling_rate=16_000, return_tensors="np").input_values[0]


def batches(samples: list[Sample], settings: dict[str, Any]) -> Iterator[Array]:
    read, size = reader(settings), BATCHES[settings["modality"]]

    def prepare(start: int) -> Array:
        return np.stack([read(media) for *_, media in samples[start : start + size]])

    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[Array]] = deque()
        for start in range(0, len(samples), size):
            ahead.append(pool.submit(prepare, start))
            if len(ahead) > 2 * THREADS:
                yield ahead.popleft().result()
        yield from (batch.result() for batch in ahead)


def normalisation(settings: dict[str, Any]) -> list[Array]:
    values = settings["preprocessing"].get("normalize", {"mean": [0] * 3, "std": [1] * 3})
    return [np.array(values[key], np.float32).reshape(1, 3, 1, 1) for key in ("mean", "std")]


def pytorch(device: str, exact: bool = False) -> Loader:
    """With `exact`, it computes in true fp32 whatever the package's precision."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = not exact
    # Importing a family is slow, and no part of the work.
    families = {name: getattr(transformers, name) for name in FAMILIES}

    def load(path: Path, settings: dict[str, Any]) -> Model:
        dtype = getattr(torch, "float32" if exact else settings.get("dtype", "float32"))
        name = json.loads((path / "config.json").read_text())["architectures"][0]
        model = families[name].from_pretrained(path, dtype=dtype).to(device).eval()
        mean, std = (torch.from_numpy(values).to(device) for values in normalisation(settings))

        def logits(batch: Array) -> Array:
            with torch.inference_mode():
                given = torch.from_numpy(batch).to(device)
                given = (given if settings["modality"] == "audio" else (given / 255 - mean) / std).to(dtype)
                if given.ndim == 5 and "Video" not in name:
                    return (
                        model(given.flatten(0, 1)).logits.unflatten(0, (len(given), -1)).float().mean(1).cpu().numpy()
                    )
                return model(given).logits.float().cpu().numpy()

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
    return np.concatenate([model(batch) for batch in batches(samples, settings)])


def sn34_score(logits: Array, samples: list[Sample]) -> float:
    groups, labels = (np.array([sample[field] for sample in samples]) for field in (0, 1))
    weights, classes = np.zeros(len(samples)), logits.shape[1]
    for group in set(groups):
        weights[groups == group] = SHARES[group] / (groups == group).sum()
    weights /= weights.sum()
    powers = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
    brier = weights @ ((powers / powers.sum(1, keepdims=True) - np.eye(classes)[labels]) ** 2).sum(1)
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (labels, logits.argmax(1)), weights)
    truths, guesses = confusion.sum(1), confusion.sum(0)
    variances = (1 - truths @ truths) * (1 - guesses @ guesses)
    mcc = (confusion.trace() - truths @ guesses) / variances**0.5 if variances > 1e-12 else 0.0
    return float(max(1e-12, ((mcc + 1) / 2) ** 1.2 * max(0.0, 1 - brier * classes / (classes - 1)) ** 1.8) ** 0.5)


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
