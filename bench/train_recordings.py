"""Trains the demo's video and audio kings, and the two detectors of the speech competition in bin/tests.

The demo's learn from its generator under another seed. The others learn from three of the six speakers
of the Free Spoken Digit Dataset, against espeak-ng's voices.

Usage: train_recordings.py PATH_TO_REGNAL FOLDER_OF_DIGITS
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
import recordings
from train_demo import DEMO, FAMILIES, SIZE

SPEECH = DEMO.parent / "tests" / "fixtures"
FRAMES = recordings.FRAMES | {"resize": SIZE, "num_frames": 4}
BLOCKS = {"hidden_size": 24, "num_attention_heads": 2, "intermediate_size": 48, "num_hidden_layers": 1}
AST = "ASTForAudioClassification", BLOCKS | {"num_mel_bins": 36, "max_length": 66}
MEL = {"log_mel": {"bins": 36, "frames": 66, "mean": -6.0, "std": 9.0}}
WAVE = BLOCKS | {"conv_dim": [12, 12, 12], "conv_stride": [10, 8, 12], "conv_kernel": [24, 8, 12], "mask_time_prob": 0}
WAVE |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "classifier_proj_size": 8, "layerdrop": 0}


def train(samples: list[peer.Sample], recipe: tuple[str, Any], how: dict[str, Any], steps: int, out: Path) -> None:
    lane = "video" if "resize" in how else "audio"
    inputs = torch.from_numpy(np.concatenate(list(peer.batches(samples, {"modality": lane, "preprocessing": how}))))
    labels = torch.tensor([label for _, label, _ in samples])
    if lane == "video":
        inputs = (inputs[:, 0] / 255 - torch.tensor(fixtures.MEAN)[:, None, None]) / torch.tensor(fixtures.STD)[
            :, None, None
        ]
    torch.manual_seed(0)
    model = recordings.build(*recipe, lane).train()
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(labels), (32,))
        optimiser.zero_grad()
        model(inputs[batch], labels=labels[batch]).loss.backward()
        optimiser.step()
        schedule.step()
    recordings.save(model.eval(), out, how)


def spoken(digits: Path, work: Path) -> list[peer.Sample]:
    real = [path for path in sorted(digits.glob("*.wav")) if path.stem.split("_")[1] in ["george", "jackson", "lucas"]]
    for digit in range(10):
        for voice in ["en-us+m1", "en+m2", "en-us+f2"]:
            said = subprocess.run(["espeak-ng", "--stdout", "-v", voice, str(digit)], capture_output=True, check=True)
            # At the recordings' own rate, or the bandwidth would give it away.
            resample = ["ffmpeg", "-v", "error", "-i", "-", "-ar", "8000", str(work / f"{digit}-{voice}.wav")]
            subprocess.run(resample, input=said.stdout, check=True)
    return [("public", label, path) for label, paths in enumerate([real, sorted(work.glob("*.wav"))]) for path in paths]


def main(regnal: str, digits: Path, work: Path) -> None:
    transformers.logging.disable_progress_bar()
    subprocess.run(
        [regnal, "demo-media", work / "media", "--seed=1", "--per-dataset=0", "--recordings=600"], check=True
    )
    video, audio = (peer.read_suite(Path(shutil.copy(DEMO / f"{lane}.yaml", work))) for lane in ["video", "audio"])
    train(video, ("ResNetForImageClassification", FAMILIES["ResNet"]), FRAMES, 1500, DEMO / "models" / "frames-resnet")
    train(audio, AST, MEL, 600, DEMO / "models" / "ast")
    speech = spoken(digits, work)
    train(speech, ("Wav2Vec2ForSequenceClassification", WAVE), {"standardize": True}, 60, SPEECH / "wav2vec2")
    train(speech, AST, MEL, 300, SPEECH / "ast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]), Path(folder))
