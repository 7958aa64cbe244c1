"""Trains the demo's CLIP, and makes the random one that is compared with Transformers.

The demo's learns the colours of a sketch's sky and ground. It also learns where a sketch is light and dark,
or else two sketches of one prompt would be duplicates.

Usage: train_clip.py PATH_TO_REGNAL
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch.nn import functional

from train_demo import DEMO

FIXTURE = DEMO.parent.parent / "engine" / "tests" / "fixtures" / "clip"
COLOURS = ["black", "blue", "green", "cyan", "red", "magenta", "yellow", "white"]
WORDS = ["<unknown>", "a", "sky", "over", "ground", *COLOURS, "<start>", "<end>"]
TEXTS = ["a red sky over green ground", "A kite", "", "sky <end> over", "blue " * 30]
SIDE, STEPS = 32, 5000


def tokenizer() -> Tokenizer:
    made = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, WORDS[0]))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    made.add_special_tokens(WORDS[-2:])
    marks = [(mark, WORDS.index(mark)) for mark in WORDS[-2:]]
    made.post_processor = processors.TemplateProcessing("<start> $A <end>", special_tokens=marks)
    return made


def build(layers: int) -> Any:
    torch.manual_seed(0)
    blocks = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": layers}
    text = {"vocab_size": len(WORDS), "max_position_embeddings": 12, "pad_token_id": 0}
    text |= {"bos_token_id": len(WORDS) - 2, "eos_token_id": len(WORDS) - 1}
    vision = {"image_size": SIDE, "patch_size": 8}
    config = transformers.CLIPConfig(text_config=blocks | text, vision_config=blocks | vision, projection_dim=32)
    return transformers.CLIPModel(config)


def of_texts(model: Any, texts: list[str]) -> torch.Tensor:
    tokens = tokenizer()
    tokens.enable_truncation(12)
    tokens.enable_padding()
    ids = torch.tensor([text.ids for text in tokens.encode_batch(texts)])
    return functional.normalize(model.text_projection(model.text_model(ids).pooler_output))


def of_images(model: Any, images: torch.Tensor) -> torch.Tensor:
    constants = transformers.utils.constants
    pixels = (images / 255 - torch.tensor(constants.OPENAI_CLIP_MEAN)) / torch.tensor(constants.OPENAI_CLIP_STD)
    return functional.normalize(model.visual_projection(model.vision_model(pixels.permute(0, 3, 1, 2)).pooler_output))


def save(model: Any, out: Path) -> None:
    out.mkdir(exist_ok=True)
    model.config.to_json_file(out / "config.json")
    save_file(model.state_dict(), out / "model.safetensors")
    tokenizer().save(str(out / "tokenizer.json"), pretty=False)


def make_fixture() -> None:
    model = build(2).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.1)
    save(model, FIXTURE)
    images = (torch.arange(2 * SIDE * SIDE * 3) * 7 % 251).reshape(2, SIDE, SIDE, 3)
    texts = dict(zip(TEXTS, of_texts(model, TEXTS).tolist(), strict=True))
    expected = {"texts": texts, "images": of_images(model, images).tolist()}
    (FIXTURE / "embeddings.json").write_text(json.dumps(expected) + "\n")


def train(sketches: Path) -> None:
    files = sorted(sketches.glob("*/*.png"))
    prompts = sorted({file.parent.name for file in files})
    labels = torch.tensor([prompts.index(file.parent.name) for file in files])
    images = torch.from_numpy(np.stack([np.asarray(Image.open(file)) for file in files])).float()
    bits = [[COLOURS.index(prompt.split()[at]) >> bit & 1 for at in (1, 4) for bit in range(3)] for prompt in prompts]
    colours = functional.normalize(torch.tensor(bits) - 0.5)
    coarse = functional.avg_pool2d(images.mean(3)[:, None], 8).flatten(1)
    usual = torch.stack([coarse[labels == label].mean(0) for label in range(len(prompts))])
    targets = functional.pad(torch.cat([colours[labels], functional.normalize(coarse - usual[labels])], 1), (0, 10))
    model = build(2).train()
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(files), (64,))
        seen = (of_images(model, images[batch]) * targets[batch]).sum(1).mean()
        read = (of_texts(model, prompts)[:, :6] * colours).sum(1).mean()
        optimiser.zero_grad()
        (-seen - read).backward()
        optimiser.step()
        schedule.step()
    save(model.eval(), DEMO / "clip")
    seen = of_images(model, images)
    cosines, alike = (seen * of_texts(model, prompts)[labels]).sum(1), (seen[:-1] * seen[1:]).sum(1) > 0.96
    print(f"least cosine with the prompt {cosines.min():.2f}; duplicates within a prompt {alike.float().mean():.1%}")


if __name__ == "__main__":
    make_fixture()
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([sys.argv[1], "demo-media", work, "--sketches", "150", "--seed", "1"], check=True)
        train(Path(work) / "sketches")
