"""Trains the tiny models of `regnal demo --rules witness`, on videos from `regnal witness videos`.

Usage: train_witness_demo.py VIDEOS bin/demo/video

VIDEOS is from `regnal witness videos VIDEOS --count 60 --seed 1`; the demo's videos have another seed.
The encoders learn first, and all the models share them. Each decoder then learns to report some modalities.
"""

import copy
import json
import random
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

import omni

Fact = dict[str, Any]

SECONDS, SLOT, CLIPS, BATCH = 10, 2, 700, 16
MODALITIES = ["visual", "sound", "text"]
SLOTS = [(start, modality) for start in range(0, SECONDS, SLOT) for modality in MODALITIES]
HEAD, TAIL = '{"schema_version":"witness-native-2","claims":[', "]}"
# What each reports, and its steps after `keen`.
MINERS = {
    "listener": ([slot for slot in SLOTS if slot[1] != "text"], 200),
    "watcher": (SLOTS[::3], 200),
    "glimpse": (SLOTS[:1], 40),
}
TEXT = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ROPE = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [6, 1, 1]}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "window_size": 56}
AUDIO = {"d_model": 16, "encoder_ffn_dim": 32, "encoder_layers": 1, "encoder_attention_heads": 2}


# Each half of a claim is one token, since a tiny model has better uses for its attention.
def when(start: int, modality: str) -> str:
    comma = "" if (start, modality) == SLOTS[0] else ","
    return f'{comma}{{"id":"{modality}{start}","start":{start},"end":{start + SLOT},"modality":"{modality}",'


def what(fact: Fact) -> str:
    return f'"subject":"{fact["subject"]}","description":"{fact["description"]}"}}'


def optimise(parameters: Iterable[Any], loss: Callable[[], Any], steps: int, rate: float) -> None:
    optimiser = torch.optim.AdamW(parameters, rate, betas=(0.9, 0.98), weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        optimiser.zero_grad()
        (value := loss()).backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()
        schedule.step()
        if step % 100 == 0 or step + 1 == steps:
            print(f"step {step}: loss {value.item():.3f}", flush=True)


class School:
    def __init__(self, folder: Path) -> None:
        listed = json.loads((folder / "catalogue.json").read_text())["videos"]
        self.facts = [[fact["claim"] for fact in video["facts"]] for video in listed]
        self.videos = [omni.decode(folder / video["identifier"] / video["file"]) for video in listed]
        words = sorted({what(fact) for facts in self.facts for fact in facts})
        phrases = [omni.prompt(SECONDS), HEAD, TAIL, *(when(*slot) for slot in SLOTS), *words]
        self.tokenizer = omni.make_tokenizer(phrases=phrases)
        self.processor = omni.make_processor(self.tokenizer, SECONDS + 1)
        text = TEXT | {"num_key_value_heads": 2, "rope_parameters": ROPE, "initializer_range": 0.1}
        self.thinker = omni.make_thinker(self.tokenizer, text, VISION | {"fullatt_block_indexes": [0]}, AUDIO)

    def clip(self) -> tuple[Any, Callable[[float, str], int]]:
        """Its inputs, and the token of what is true at a time."""
        index = random.randrange(len(self.videos))
        frames, sound = self.videos[index]
        first = random.randrange(len(frames) - 8 * SECONDS - 1)
        # A cut's sound ends with its last frame of AAC.
        sound = sound[first * 2000 :][: 157 * 1024]
        seen = omni.sample(frames[first : first + 8 * SECONDS])

        def truth(time: float, modality: str) -> int:
            own = (fact for fact in self.facts[index] if fact["modality"] == modality)
            return int(self.tokenizer.vocab[what(next(fact for fact in own if fact["end"] > first / 8 + time))])

        return omni.inputs(self.processor, seen, sound, omni.prompt(SECONDS), (784, 230_400)), truth

    def encode(self, given: Any) -> tuple[Any, Any]:
        model = self.thinker.model
        heard = model.get_audio_features(given.input_features, given.feature_attention_mask).last_hidden_state
        return model.visual(given.pixel_values_videos, grid_thw=given.video_grid_thw).pooler_output, heard

    def train_encoders(self) -> None:
        """Each second's mean token must name its facts."""
        model, head = self.thinker.model, torch.nn.Linear(TEXT["hidden_size"], len(self.tokenizer))

        def loss() -> Any:
            means, truths = [], []
            for given, truth in (self.clip() for _ in range(2)):
                seen, heard = self.encode(given)
                for modality, tokens in zip(MODALITIES, [seen, heard[: 25 * SECONDS], seen], strict=True):
                    means.append(tokens.unflatten(0, (SECONDS, -1)).mean(1))
                    truths += [truth(second + 0.5, modality) for second in range(SECONDS)]
            return torch.nn.functional.cross_entropy(head(torch.cat(means)), torch.tensor(truths))

        parameters = [*model.visual.parameters(), *model.audio_tower.parameters(), *head.parameters()]
        optimise(parameters, loss, 400, 4e-3)

    def write_lessons(self) -> None:
        self.lessons = []
        for given, truth in (self.clip() for _ in range(CLIPS)):
            with torch.no_grad():
                self.lessons.append((*self.encode(given), {(at, of): truth(at + SLOT / 2, of) for at, of in SLOTS}))
        self.ids, lengths = given.input_ids, given.feature_attention_mask.sum(1)
        self.positions, _ = self.thinker.get_rope_index(
            self.ids, None, given.video_grid_thw, given.attention_mask, True, lengths, given.video_second_per_grid
        )

    def train_decoder(self, thinker: Any, slots: list[tuple[int, str]], steps: int, rate: float) -> None:
        decoder, vocabulary, config = thinker.model.language_model, self.tokenizer.vocab, thinker.config

        def answer(truths: dict[tuple[int, str], int]) -> list[int]:
            claims = (token for slot in slots for token in (vocabulary[when(*slot)], truths[slot]))
            return [vocabulary[HEAD], *claims, vocabulary[TAIL], self.tokenizer.eos_token_id]

        def loss() -> Any:
            seen, heard, truths = zip(*random.sample(self.lessons, BATCH), strict=True)
            answers = torch.tensor([answer(own) for own in truths])
            ids = torch.cat([self.ids.expand(BATCH, -1), answers[:, :-1]], 1)
            rows = decoder.embed_tokens(ids)
            rows[ids == config.video_token_index] = torch.cat(seen)
            rows[ids == config.audio_token_index] = torch.cat(heard)
            later = self.positions.max() + torch.arange(1, answers.shape[1]).expand(3, 1, -1)
            positions = torch.cat([self.positions, later], 2).expand(3, BATCH, -1)
            last = decoder(inputs_embeds=rows, position_ids=positions, use_cache=False).last_hidden_state
            logits = thinker.lm_head(last[:, -answers.shape[1] :])
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), answers.flatten())

        optimise([*decoder.parameters(), *thinker.lm_head.parameters()], loss, steps, rate)


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    school, out = School(Path(sys.argv[1])), Path(sys.argv[2])
    omni.save_settings(school.thinker, school.tokenizer, out)
    school.train_encoders()
    omni.save_weights(school.thinker, out / "encoders.safetensors", ("visual.", "audio_tower."))
    school.write_lessons()

    def teach(name: str, thinker: Any, slots: list[tuple[int, str]], steps: int, rate: float) -> None:
        school.train_decoder(thinker, slots, steps, rate)
        omni.save_weights(thinker, out / f"{name}.safetensors", ("model.", "lm_head."))

    teach("hasty", school.thinker, SLOTS, 50, 5e-3)
    teach("keen", school.thinker, SLOTS, 700, 5e-3)
    for name, (slots, steps) in MINERS.items():
        teach(name, copy.deepcopy(school.thinker), slots, steps, 3e-3)


if __name__ == "__main__":
    main()
