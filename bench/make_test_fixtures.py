"""Writes engine/tests/fixtures: tiny models of awkward shapes, and the logits that Transformers gives.

Usage: make_test_fixtures.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import fixtures

OUT = Path(__file__).parent.parent / "engine" / "tests" / "fixtures"
SAMPLES = 3
MODELS: dict[str, tuple[str, list[int], str, dict[str, Any]]] = {
    "resnet-basic": (
        "ResNet",
        [45, 37],
        "float16",
        {"embedding_size": 17, "hidden_sizes": [17, 10], "depths": [1, 2], "layer_type": "basic"},
    ),
    "resnet-bottleneck": (
        "ResNet",
        [64, 50],
        "float32",
        {"embedding_size": 5, "hidden_sizes": [12, 30], "depths": [2, 1], "hidden_act": "silu"}
        | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True},
    ),
    "resnet-wide": (
        "ResNet",
        [8, 8],
        "float32",
        {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "num_labels": 40},
    ),
    "vit": (
        "ViT",
        [43, 30],
        "bfloat16",
        {"hidden_size": 21, "num_attention_heads": 3, "intermediate_size": 70, "num_hidden_layers": 2, "patch_size": 4},
    ),
    "vit-unbiased": (
        "ViT",
        [12, 12],
        "float32",
        {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 9, "num_hidden_layers": 1, "patch_size": 3}
        | {"qkv_bias": False, "hidden_act": "quick_gelu"},
    ),
    "convnext": (
        "ConvNext",
        [37, 29],
        "float16",
        {"hidden_sizes": [7, 19], "depths": [2, 1], "num_stages": 2, "patch_size": 3},
    ),
    "convnext-unscaled": (
        "ConvNext",
        [16, 16],
        "float32",
        {"hidden_sizes": [6], "depths": [1], "num_stages": 1, "layer_scale_init_value": 0.0, "hidden_act": "gelu_new"},
    ),
}
PUBLISHED = {
    "microsoft/resnet-50": (fixtures.MEAN, fixtures.STD),
    "google/vit-base-patch16-224": ([0.5] * 3, [0.5] * 3),
}


def logits(model: Any, size: list[int], samples: int, mean: list[float], std: list[float]) -> list[float]:
    """On the pattern that the Rust tests draw too."""
    sample, row, column, channel = np.indices([samples, *size, 3])
    pixels = (row * (3 + sample) + column * column // 7 + row * column // 5 * channel + 90 * channel) % 256
    with torch.no_grad():
        values = model(torch.from_numpy((pixels / 255 - mean) / std).permute(0, 3, 1, 2).float()).logits
    return [round(value, 6) for value in values.flatten().tolist()]


def main() -> None:
    load = transformers.AutoModelForImageClassification.from_pretrained
    expected = {}
    for name, (family, size, dtype, settings) in MODELS.items():
        torch.manual_seed(0)
        model = fixtures.build(family, size, settings)
        fixtures.randomise(model, size)
        fixtures.save(model.to(getattr(torch, dtype)), OUT / name, size, dtype)
        expected[name] = logits(load(OUT / name, dtype=torch.float32), size, SAMPLES, fixtures.MEAN, fixtures.STD)
    (OUT / "logits.json").write_text(json.dumps(expected) + "\n")
    published = {name: logits(load(name), [224, 224], 1, *norm) for name, norm in PUBLISHED.items()}
    (OUT / "published.json").write_text(json.dumps(published) + "\n")


if __name__ == "__main__":
    main()
