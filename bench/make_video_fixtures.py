"""Writes engine/tests/fixtures/video: a tiny random Qwen2.5-Omni, and what Transformers makes of four clips.

Usage: make_video_fixtures.py CLIP

CLIP is from `regnal witness watch bigbuckbunny.mp4 --seconds 5 --out CLIP`, with the film that .ci/run downloads.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy
import torch

import omni

OUT = Path(__file__).parent.parent / "engine" / "tests" / "fixtures" / "video"
TOKENS, STEPS = 24, 3
# Every so many values of the features are kept. Neither shares a factor with a row's length.
PIXEL_STRIDE, MEL_STRIDE = 20_011, 401

TEXT = {"hidden_size": 40, "intermediate_size": 27, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"num_key_value_heads": 2}
ROPE = {"rope_type": "default", "rope_theta": 2000.0, "mrope_section": [2, 1, 2]}
VISION = {"depth": 3, "hidden_size": 16, "intermediate_size": 11, "num_heads": 2, "window_size": 56}
AUDIO = {"d_model": 12, "encoder_ffn_dim": 19, "encoder_layers": 2, "encoder_attention_heads": 2}


def drawn(count: int, rows: int, columns: int, samples: int) -> tuple[Any, Any]:
    """The test draws the same."""
    frame, channel, row, column = numpy.ogrid[:count, :3, :rows, :columns]
    frames = (row * row // 7 + column * (frame + 3) + 90 * channel) % 256
    at = numpy.arange(samples)
    sound = (at * at // 3000 % 97 - 48) / 100 * (at // 9000 % 3 > 0)
    return torch.from_numpy(frames.astype(numpy.uint8)), sound.astype(numpy.float32)


def rounded(values: Any) -> list[float]:
    return [round(value, 5) for value in values.flatten().tolist()]


def main() -> None:
    torch.manual_seed(0)
    tokenizer = omni.make_tokenizer(merges=120)
    vision = VISION | {"fullatt_block_indexes": [1]}
    thinker = omni.make_thinker(tokenizer, TEXT | {"rope_parameters": ROPE}, vision, AUDIO)
    for name, values in thinker.named_parameters():
        is_scale = values.ndim == 1 and name.endswith("weight")
        spread = 0.2 if values.ndim == 1 else 1.0 if "embed_tokens" in name else 1.5 / values[0].numel() ** 0.5
        values.data = (torch.randn_like(values) * spread + is_scale).bfloat16().float()
    omni.save_settings(thinker, tokenizer, OUT / "model")
    omni.save_weights(thinker, OUT / "model" / "model.safetensors")

    frames, sound = omni.decode(Path(sys.argv[1]))
    cases = {
        "short": (*drawn(12, 84, 140, 101_900), (10_000, 230_400)),
        "enlarged": (*drawn(12, 67, 101, 101_900), (10_000, 230_400)),
        "long": (*drawn(48, 210, 330, 380_001), (784, 62_000)),
        "real": (omni.sample(frames), sound, (100_352, 230_400)),
    }
    expected, processor = {}, omni.make_processor(tokenizer)
    for name, (frames, sound, pixels) in cases.items():
        given = omni.inputs(processor, frames, sound, omni.prompt(12.5), pixels)
        made, length = omni.generate(thinker, given, TOKENS), given.input_ids.shape[1]
        mel = given.input_features[0].T[given.feature_attention_mask[0].bool()]
        expected[name] = {
            "pixels": rounded(given.pixel_values_videos.flatten()[::PIXEL_STRIDE]),
            "spectrogram": rounded(mel.flatten()[::MEL_STRIDE]),
            "logits": rounded(torch.cat(made.logits[:STEPS])),
            "tokens": made.sequences[0, length:].tolist(),
            "text": tokenizer.decode(made.sequences[0, length:], skip_special_tokens=True),
        }
        gaps = [-logits[0].topk(2).values.diff().item() for logits in made.logits]
        print(f"{name}: {length} tokens, and the closest choice is by {min(gaps):.4f}")
    (OUT / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
