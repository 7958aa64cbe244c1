"""Models with random weights of real shapes, and pictures that cost what photographs cost to decode."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import transformers
import yaml

CLASSES = ["real", "synthetic", "semisynthetic"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

BASIC = {"layer_type": "basic"}
SHAPES: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "resnet-50": ("ResNet", [224, 224], {}),
    "vit-b16": ("ViT", [224, 224], {}),
    "convnext-t": ("ConvNext", [224, 224], {}),
    "resnet-18": ("ResNet", [224, 224], BASIC | {"hidden_sizes": [64, 128, 256, 512], "depths": [2, 2, 2, 2]}),
    "resnet-thin": ("ResNet", [224, 224], BASIC | {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    # Shapes that no kernel was tuned for.
    "resnet-odd": (
        "ResNet",
        [150, 201],
        {"embedding_size": 27, "hidden_sizes": [100, 172, 332], "depths": [2, 2, 1], "hidden_act": "silu"},
    ),
    "vit-odd": (
        "ViT",
        [182, 154],
        {"hidden_size": 195, "num_attention_heads": 5, "intermediate_size": 700, "num_hidden_layers": 5}
        | {"patch_size": 14, "hidden_act": "quick_gelu", "qkv_bias": False},
    ),
    "vit-long": (
        "ViT",
        [384, 384],
        {"hidden_size": 160, "num_attention_heads": 2, "intermediate_size": 640, "num_hidden_layers": 4},
    ),
    "convnext-odd": (
        "ConvNext",
        [173, 131],
        {"hidden_sizes": [44, 90, 150], "depths": [2, 2, 3], "num_stages": 3, "hidden_act": "gelu_new"},
    ),
}


def build(family: str, size: list[int], settings: dict[str, Any]) -> Any:
    extra = {"image_size": size} if family == "ViT" else {}
    config = getattr(transformers, f"{family}Config")(**{"num_labels": len(CLASSES)} | extra | settings)
    return getattr(transformers, f"{family}ForImageClassification")(config)


def randomise(model: Any, size: list[int]) -> None:
    """Norms and biases start at 1 and 0, which would hide mistakes."""
    branch_end = ".layer.1." if getattr(model.config, "layer_type", "") == "basic" else ".layer.2."
    with torch.no_grad():
        for name, value in model.named_parameters():
            if value.ndim > 1:
                value.normal_(0, value[0].numel() ** -0.5 if name.endswith("weight") else 0.2)
            elif name.endswith("bias"):
                value.normal_(0, 0.1)
            else:
                # As in trained networks, a residual branch adds less than what it is added to.
                is_branch = "layer_scale" in name or (name.startswith("resnet") and branch_end in name)
                value.uniform_(0.5, 1.5).mul_(0.25 if is_branch else 1)
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        if norms:
            pixels = np.stack([cv2.resize(scene(seed), size[::-1]) for seed in range(6)])
            model.train()(torch.from_numpy((pixels / 255 - MEAN) / STD).permute(0, 3, 1, 2).float())
    model.eval()


def save(model: Any, path: Path, size: list[int], dtype: str = "float32") -> None:
    model.save_pretrained(path)
    settings = {
        "name": path.name,
        "modality": "image",
        "dtype": dtype,
        "preprocessing": {"resize": size, "normalize": {"mean": MEAN, "std": STD}},
        "model": {"num_classes": model.config.num_labels},
    }
    (path / "model_config.yaml").write_text(yaml.safe_dump(settings, default_flow_style=None, sort_keys=False))


def package(work: Path, shape: str, dtype: str = "float32", seed: int = 0) -> Path:
    path = work / "models" / f"{shape}-{dtype}-{seed}"
    if not (path / "model_config.yaml").exists():
        family, size, settings = SHAPES[shape]
        if dtype == "float32":
            torch.manual_seed(seed)
            model = build(family, size, settings)
            randomise(model, size)
        else:
            model = transformers.AutoModelForImageClassification.from_pretrained(package(work, shape, seed=seed))
        save(model.to(getattr(torch, dtype)), path, size, dtype)
    return path


def scene(seed: int) -> Any:
    """Detail at every scale, and hard edges: about 2 bits a pixel as a JPEG of quality 90."""
    rng = np.random.default_rng(seed)
    side = 1200
    picture = np.full((side, side, 3), rng.uniform(60, 190, 3), np.float32)
    for _ in range(40):
        centre, axes = rng.integers(0, side, 2).tolist(), rng.integers(10, 250, 2).tolist()
        cv2.ellipse(picture, centre, axes, rng.uniform(0, 180), 0, 360, rng.uniform(20, 235, 3).tolist(), -1)
    for cells, contrast in [(4, 20), (16, 14), (64, 10), (200, 8), (500, 6), (side, 3)]:
        noise = rng.normal(0, contrast, (cells, cells, 1)) + rng.normal(0, contrast / 3, (cells, cells, 3))
        picture += cv2.resize(noise.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
    return picture.clip(0, 255).astype(np.uint8)


def photographs(work: Path, count: int, png_every: int = 0) -> list[Path]:
    """Different pictures of about 1,000 by 750 pixels."""
    folder = work / "photographs"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{i}.{'png' if png_every and i % png_every == 0 else 'jpg'}" for i in range(count)]
    missing = [index for index, path in enumerate(paths) if not path.exists()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        scenes = list(pool.map(scene, range(32 if missing else 0)))

        def write(index: int) -> None:
            rng = np.random.default_rng(index)
            height, width = rng.permutation([rng.integers(900, 1100), rng.integers(680, 820)])
            top, left = rng.integers(0, 100, 2)
            quality = [cv2.IMWRITE_JPEG_QUALITY, 90] if paths[index].suffix == ".jpg" else []
            cv2.imwrite(str(paths[index]), scenes[index % 32][top : top + height, left : left + width], quality)

        list(pool.map(write, missing))
    return paths


def suite(work: Path, name: str, files: list[Path], lane: str = "image", classes: list[str] = CLASSES) -> Path:
    """A suite of loose files that takes every one of them."""
    folder = work / "suites" / f"{name}-{len(files)}"
    path = folder / "suite.yaml"
    if not path.exists():
        # The rules take at most 2,000 samples from a dataset, and 55,000 in all.
        count = len(classes) * -(-len(files) // (len(classes) * 1800))
        for index, file in enumerate(files):
            link = folder / f"set-{index % count}" / f"{index}{file.suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.hardlink_to(file)
        common = {"source": "local", "modality": lane, "archives_per_dataset": -1}
        names = [f"set-{index}" for index in range(count)]
        datasets = [
            common | {"name": n, "path": n, "media_type": classes[i % len(classes)]} for i, n in enumerate(names)
        ]
        path.write_text(json.dumps({"datasets": datasets}))
    return path


def export_onnx(path: Path) -> None:
    if not (path.parent / f"{path.name}.onnx").exists():
        model = transformers.AutoModelForImageClassification.from_pretrained(path).eval()
        size = yaml.safe_load((path / "model_config.yaml").read_text())["preprocessing"]["resize"]
        batch = ({0: torch.export.Dim("batch")},)
        example = (torch.zeros(2, 3, *size),)
        torch.onnx.export(model, example, path.parent / f"{path.name}.onnx", dynamic_shapes=batch, verbose=False)
