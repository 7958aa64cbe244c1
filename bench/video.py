"""One clip through a mid-sized Qwen2.5-Omni with random weights: Regnal beside Transformers, in fp32 and in bf16.

Usage: video.py VIDEO [--seconds 10] [--tokens 256]

Both sides are timed as the rules time an answer: after loading and a warm-up, from opening the clip to its text.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import omni

# A decoder as wide as Qwen2.5-0.5B's and half as deep, and encoders of a quarter of the published depth.
TEXT = {"hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 12, "num_attention_heads": 14}
ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [8, 12, 12]}
VISION = {"depth": 8, "hidden_size": 640, "intermediate_size": 1710, "num_heads": 8}
AUDIO = {"d_model": 640, "encoder_ffn_dim": 2560, "encoder_layers": 8, "encoder_attention_heads": 10}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--regnal", type=Path, default=Path("target/release/regnal"))
    parser.add_argument("--work", type=Path, default=Path("target/bench"))
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer, folder = omni.make_tokenizer(merges=400, size=151_936), options.work / "omni"
    text = TEXT | {"num_key_value_heads": 2, "rope_parameters": ROPE}
    thinker = omni.make_thinker(tokenizer, text, VISION | {"fullatt_block_indexes": [7]}, AUDIO)
    for values in thinker.parameters():
        values.data = values.data.bfloat16().float()
    omni.save_settings(thinker, tokenizer, folder)
    omni.save_weights(thinker, folder / "model.safetensors")
    processor = omni.make_processor(tokenizer)

    def peer(clip: Path, tokens: int) -> tuple[float, int, str]:
        began, (frames, sound) = time.perf_counter(), omni.decode(clip)
        given: Any = omni.inputs(processor, omni.sample(frames), sound, omni.prompt(options.seconds))
        written = omni.generate(thinker, given.to(thinker.device), tokens).sequences[0, given.input_ids.shape[1] :]
        text = tokenizer.decode(written, skip_special_tokens=True)
        return time.perf_counter() - began, given.input_ids.shape[1], text

    for precision in options.precisions:
        with tempfile.TemporaryDirectory() as scratch:
            clip, rules = (
                Path(scratch) / "clip.mp4",
                f'run = {{precision = "{precision}", new_tokens = {options.tokens}}}',
            )
            command = [options.regnal, "witness", "watch", options.video, "--model", folder, "--out", clip, "--json"]
            command += ["--seconds", str(options.seconds), "--device", options.device, "--set", rules]
            command += ["--set", "score = {deadline_seconds = 900.0, deadline_factor = 90.0}"]
            ours = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
            for values in thinker.to(options.device).parameters():
                values.data = values.data.to({"fp32": torch.float32, "bf16": torch.bfloat16}[precision])
            peer(clip, 8)
            seconds, length, theirs = peer(clip, options.tokens)
        same = len(os.path.commonprefix([ours["text"].split(), theirs.split()]))
        print(
            f"{sum(values.numel() for values in thinker.parameters()) / 1e6:.0f}M weights in {precision}, "
            f"{length} tokens read and {options.tokens} written: {ours['elapsed_s']:.2f} s against {seconds:.2f} s, "
            f"{seconds / ours['elapsed_s']:.2f}x. The first {same} words of {len(theirs.split())} are the same",
            flush=True,
        )


if __name__ == "__main__":
    main()
