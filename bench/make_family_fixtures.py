"""Writes engine/tests/fixtures/families: tiny detectors of each lane, and what Transformers or timm makes of them.

Usage: make_family_fixtures.py
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
import yaml
from safetensors.torch import save_file
from torch import nn

from fixtures import MEAN, STD

OUT = Path(__file__).parent.parent / "engine" / "tests" / "fixtures" / "families"
SAMPLES = 2
BLOCKS = {"hidden_size": 12, "num_attention_heads": 3, "intermediate_size": 19, "num_hidden_layers": 2}
SPEECH = BLOCKS | {"conv_dim": [6, 9, 7], "conv_stride": [25, 8, 6], "conv_kernel": [40, 9, 6]}
SPEECH |= {"num_conv_pos_embeddings": 6, "num_conv_pos_embedding_groups": 2, "classifier_proj_size": 5}
STABLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
SWIN = {"embed_dim": 6, "depths": [2, 2], "num_heads": [2, 3], "window_size": 3, "patch_size": 3, "mlp_ratio": 1.5}
TUBES = BLOCKS | {"image_size": 18, "patch_size": 6, "num_frames": 4}
MEL = {"bins": 40, "frames": 620, "mean": -3.0, "std": 9.0}

# The class, its configuration, and the package's `preprocessing`.
STOCK: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "clip": ("CLIPForImageClassification", BLOCKS | {"image_size": 20, "patch_size": 5}, {"resize": [20, 20]}),
    "dinov2": ("Dinov2ForImageClassification", BLOCKS | {"image_size": 35, "patch_size": 7}, {"resize": [22, 49]}),
    "swin": ("SwinForImageClassification", SWIN, {"resize": [22, 38]}),
    "swin-whole": ("SwinForImageClassification", SWIN | {"qkv_bias": False}, {"resize": [18, 18]}),
    "swin-frames": ("SwinForImageClassification", SWIN, {"resize": [18, 27], "num_frames": 3}),
    "videomae": ("VideoMAEForVideoClassification", TUBES, {"resize": [18, 18], "num_frames": 4}),
    "videomae-first": (
        "VideoMAEForVideoClassification",
        TUBES | {"use_mean_pooling": False, "tubelet_size": 1},
        {"resize": [18, 18], "num_frames": 4},
    ),
    "wav2vec2": ("Wav2Vec2ForSequenceClassification", SPEECH, {}),
    "wav2vec2-stable": (
        "Wav2Vec2ForSequenceClassification",
        SPEECH | STABLE | {"use_weighted_layer_sum": True, "num_conv_pos_embeddings": 5},
        {"standardize": True},
    ),
    "wavlm": (
        "WavLMForSequenceClassification",
        SPEECH | {"num_buckets": 20, "max_bucket_distance": 50, "use_weighted_layer_sum": True},
        {},
    ),
    "wavlm-stable": ("WavLMForSequenceClassification", SPEECH | STABLE, {}),
    "ast": ("ASTForAudioClassification", BLOCKS | {"num_mel_bins": 40, "max_length": 620}, {"log_mel": MEL}),
}
# timm's name and options, and the `architecture` block's family and pool.
TIMM: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {
    "timm-resnet": (
        lambda: timm.models.ResNet(timm.models.resnet.Bottleneck, (1, 2, 1, 1), channels=(2, 3, 4, 5), num_classes=0),
        {"family": "resnet", "pool": "spatial_mean"},
    ),
    "timm-vit": (
        lambda: timm.models.VisionTransformer(32, 8, embed_dim=12, depth=2, num_heads=3, init_values=1, num_classes=0),
        {"family": "vit", "pool": "class_token", "config": {"num_attention_heads": 3}},
    ),
    "timm-convnext": (
        lambda: timm.models.ConvNeXt(depths=(1, 1, 2, 1), dims=(4, 5, 6, 7), conv_mlp=True, num_classes=0),
        {"family": "convnext", "pool": "spatial_mean"},
    ),
}


def given(preprocessing: dict[str, Any], samples: int = SAMPLES) -> Any:
    """A batch of the patterns that the Rust tests draw too. Videos are [sample, frame, channel, row, column]."""
    if "resize" in preprocessing:
        shape = [samples, preprocessing.get("num_frames", 1), *preprocessing["resize"], 3]
        sample, frame, row, column, channel = np.indices(shape)
        pixels = row * (3 + sample + 5 * frame) + column * column // 7 + row * column // 5 * channel + 90 * channel
        frames = torch.from_numpy((pixels % 256 / 255 - MEAN) / STD).permute(0, 1, 4, 2, 3).float()
        return frames if "num_frames" in preprocessing else frames[:, 0]
    sample, at = np.indices([samples, 96_000])
    waves = list(((at * at // (700 + 300 * sample) % 97 - 40) / 100 + at * 7919 % 101 / 2000).astype(np.float32))
    if mel := preprocessing.get("log_mel"):
        extract = transformers.ASTFeatureExtractor(
            1, 16_000, mel["bins"], mel["frames"], 0, True, mel["mean"], mel["std"] / 2
        )
    else:
        extract = transformers.Wav2Vec2FeatureExtractor(do_normalize=preprocessing.get("standardize", False))
    return extract(waves, sampling_rate=16_000, return_tensors="pt").input_values


def randomised(model: Any) -> Any:
    """Norms and biases start at 1 and 0, which would hide mistakes."""
    for name, values in [*model.named_parameters(), *model.named_buffers()]:
        if values.is_floating_point():
            is_scale = values.ndim == 1 and not name.endswith(("bias", "mean"))
            spread = values[0].numel() ** -0.5 if values.ndim > 1 and name.endswith("weight") else 0.5
            values.data = torch.rand_like(values) + 0.5 if is_scale else torch.randn_like(values) * spread
    return model.eval()


def describe(name: str, preprocessing: dict[str, Any], architecture: dict[str, Any] | None = None) -> None:
    lane = "video" if "num_frames" in preprocessing else "image" if "resize" in preprocessing else "audio"
    normalize = {} if lane == "audio" else {"normalize": {"mean": MEAN, "std": STD}}
    settings = {"modality": lane, "preprocessing": preprocessing | normalize}
    settings |= {"architecture": architecture} if architecture else {}
    (OUT / name).mkdir(parents=True, exist_ok=True)
    (OUT / name / "model_config.yaml").write_text(yaml.safe_dump(settings, default_flow_style=None, sort_keys=False))


def stock(name: str, kind: str, settings: dict[str, Any], preprocessing: dict[str, Any]) -> Any:
    build = getattr(transformers, kind)
    config = {"vision_config": settings} if kind.startswith("CLIP") else settings
    model, batch = randomised(build(build.config_class(num_labels=3, **config))), given(preprocessing)
    model.save_pretrained(OUT / name)
    describe(name, preprocessing)
    if batch.ndim == 5 and "Video" not in kind:
        return model(batch.flatten(0, 1)).logits.unflatten(0, (SAMPLES, -1)).mean(1)
    return model(batch).logits


def declared(name: str, backbone: Any, pool: Callable[[Any], Any], preprocessing: Any, architecture: Any) -> Any:
    """As a miner's model.py has it: a backbone under a prefix, and a small head."""
    features = pool(randomised(backbone))
    width = features.shape[1]
    head = randomised(nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 6), nn.Tanh(), nn.Linear(6, 3, bias=False)))
    steps = [{"layer_norm": "head.0"}, {"linear": "head.1"}, {"activation": "tanh"}, {"linear": "head.3"}]
    block = architecture | {"prefix": "backbone", "head": steps, "temperature": 1.5, "class_order": [2, 0, 1]}
    describe(name, preprocessing, block)
    # The names in memory, which are not always those that `save_pretrained` writes.
    tensors = nn.ModuleDict({"backbone": backbone, "head": head}).state_dict()
    save_file({key: values.contiguous() for key, values in tensors.items()}, OUT / name / "model.safetensors")
    if hasattr(backbone, "config"):
        backbone.config.save_pretrained(OUT / name)
    return head(features)[:, [2, 0, 1]] / 1.5


def backbones() -> dict[str, Any]:
    logits = {}
    for name, (build, block) in TIMM.items():
        square = {"resize": [32, 32]}
        logits[name] = declared(name, build(), lambda model: model(given({"resize": [32, 32]})), square, block)
    pools: dict[str, tuple[str, str, Callable[[Any], Any]]] = {
        "vit": ("ViTModel", "patch_mean", lambda out: out.last_hidden_state[:, 1:].mean(1)),
        "clip": ("CLIPVisionModel", "class_token", lambda out: out.pooler_output),
        "dinov2": ("Dinov2Model", "token_mean", lambda out: out.last_hidden_state.mean(1)),
        "swin": ("SwinModel", "token_mean", lambda out: out.pooler_output),
        "videomae": ("VideoMAEModel", "token_mean", lambda out: out.last_hidden_state.mean(1)),
        "wavlm": ("WavLMModel", "token_mean", lambda out: out.last_hidden_state.mean(1)),
        "ast": ("ASTModel", "class_token", lambda out: out.pooler_output),
    }
    for family, (kind, pool, reduce) in pools.items():
        _, settings, preprocessing = STOCK["clip" if family == "vit" else family]
        build, name = getattr(transformers, kind), f"declared-{family}"
        logits[name] = declared(
            name,
            build(build.config_class(**settings)),
            lambda model: reduce(model(given(preprocessing))),  # noqa: B023
            preprocessing,
            {"family": family, "pool": pool},
        )
    listener = transformers.ResNetModel(
        transformers.ResNetConfig(
            num_channels=1, embedding_size=4, hidden_sizes=[4, 6], depths=[1, 1], layer_type="basic"
        )
    )
    spectrograms = given({"log_mel": MEL}).transpose(1, 2)[:, None]
    logits["declared-listener"] = declared(
        "declared-listener",
        listener,
        lambda model: model(spectrograms).pooler_output.flatten(1),
        {"log_mel": MEL},
        {"family": "resnet", "pool": "spatial_mean"},
    )
    return logits


def published() -> dict[str, Any]:
    picture, wave = given({"resize": [224, 224]}, 1), given({"standardize": True}, 1)
    load = transformers.AutoModel.from_pretrained
    return {
        "facebook/dinov2-small": load("facebook/dinov2-small")(picture).pooler_output,
        "timm/resnet18.a1_in1k": timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(picture),
        "facebook/wav2vec2-base-960h": load("facebook/wav2vec2-base-960h")(wave).last_hidden_state.mean(1),
    }


def write(name: str, logits: dict[str, Any]) -> None:
    rounded = {key: [round(value, 6) for value in values.flatten().tolist()] for key, values in logits.items()}
    (OUT / name).write_text(json.dumps(rounded) + "\n")


def main() -> None:
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    shutil.rmtree(OUT, ignore_errors=True)
    with torch.no_grad():
        write("logits.json", {name: stock(name, *recipe) for name, recipe in STOCK.items()} | backbones())
        write("published.json", published())


if __name__ == "__main__":
    main()
