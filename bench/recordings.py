"""The benchmarks and checks of the video and audio lanes, on either device."""

import subprocess
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import transformers
import yaml

import fixtures
import peer
from harness import Bench

CLASSES = {"video": peer.CLASSES, "audio": peer.CLASSES[:2]}
FRAMES = {"resize": [224, 224], "num_frames": 16, "normalize": {"mean": fixtures.MEAN, "std": fixtures.STD}}
SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
MEL = {"log_mel": {"bins": 128, "frames": 600, "mean": -4.27, "std": 9.14}}
# The class, its configuration, and the package's `preprocessing`.
SHAPES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "resnet-18": ("ResNetForImageClassification", fixtures.SHAPES["resnet-18"][2], FRAMES),
    "videomae-s": ("VideoMAEForVideoClassification", SMALL, FRAMES),
    "swin-t": ("SwinForImageClassification", {}, FRAMES | {"num_frames": 8}),
    "clip-b32": ("CLIPForImageClassification", {}, FRAMES | {"num_frames": 8, "frame_rate": 4}),
    "dinov2-s": ("Dinov2ForImageClassification", SMALL, FRAMES | {"num_frames": 4}),
    "wav2vec2-b": ("Wav2Vec2ForSequenceClassification", {}, {"standardize": True}),
    "wavlm-b": ("WavLMForSequenceClassification", {}, {}),
    "ast-s": ("ASTForAudioClassification", SMALL | {"max_length": 600}, MEL),
}
FIELDS = {
    "video": ["resnet-18"] * 3 + ["videomae-s"] * 2 + ["swin-t", "clip-b32", "dinov2-s"],
    "audio": ["wav2vec2-b"] * 3 + ["wavlm-b"] * 2 + ["ast-s"] * 3,
}


def save(model: Any, path: Path, preprocessing: dict[str, Any]) -> None:
    model.save_pretrained(path)
    settings = {
        "name": path.name,
        "modality": "video" if "resize" in preprocessing else "audio",
        "preprocessing": preprocessing,
    }
    (path / "model_config.yaml").write_text(yaml.safe_dump(settings, default_flow_style=None, sort_keys=False))


def build(kind: str, settings: dict[str, Any], lane: str) -> Any:
    family = getattr(transformers, kind)
    return family(family.config_class(num_labels=len(CLASSES[lane]), **settings))


def package(work: Path, lane: str, shape: str, seed: int) -> Path:
    path, (kind, settings, preprocessing) = work / "models" / f"{lane}-{shape}-{seed}", SHAPES[shape]
    if not (path / "model_config.yaml").exists():
        torch.manual_seed(seed)
        save(build(kind, settings, lane), path, preprocessing)
    return path


def recording(work: Path, lane: str, index: int) -> Path:
    """Three seconds of a pan at 720p in H.264, or eight of a noisy chord in turn as WAV, MP3 and FLAC."""
    path = work / "recordings" / f"{index}.{'mp4' if lane == 'video' else ['wav', 'mp3', 'flac'][index % 3]}"
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        if lane == "video":
            cv2.imwrite(str(path.with_suffix(".bmp")), cv2.resize(fixtures.scene(index), (1600, 1200)))
            options = f"-loop 1 -r 30 -i {index}.bmp -t 3 -vf crop=1280:720:3*n:2*n -preset veryfast -pix_fmt yuv420p"
        else:
            rate = [16_000, 44_100, 24_000][index % 3]
            options = f"-f lavfi -i aevalsrc=0.2*sin({900 + index}*t)*sin(7*t)+0.1*random(0):d=8:s={rate}"
        subprocess.run(["ffmpeg", "-v", "error", *options.split(), path.name], cwd=path.parent, check=True)
    return path


def race(bench: Bench, lane: str, count: int) -> None:
    files = [recording(bench.work, lane, index) for index in range(count * (1 if bench.device == "cpu" else 16))]
    suite = fixtures.suite(bench.work, lane, files, lane, CLASSES[lane])
    field = [package(bench.work, lane, shape, seed) for seed, shape in enumerate(FIELDS[lane])]
    for shape, model in dict(zip(FIELDS[lane], field, strict=True)).items():
        few = fixtures.suite(bench.work, lane, files[:4], lane, CLASSES[lane])
        samples, (ours,) = peer.read_suite(few), bench.logits(few, [model])
        theirs = peer.run(peer.pytorch(bench.device, exact=True), model, samples)
        gap = np.abs(np.array([ours[digest] for digest in peer.digests(samples)]) - theirs).max()
        bench.report(f"Logits of {shape}", f"within {gap:.1e} of PyTorch's", gap < 2e-2)
        bench.race(f"{shape} on {len(files)}", suite, [model], {"pytorch": 1})
    bench.race(f"A king and seven challengers on {len(files)}", suite, field, {"pytorch": 2})


def video(bench: Bench) -> None:
    race(bench, "video", 12)


def audio(bench: Bench) -> None:
    race(bench, "audio", 18)


PARTS = [video, audio]
