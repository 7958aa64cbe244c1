"""Trains the tiny language models of `regnal demo --rules reax`, on items from `regnal reax items`.

Usage: train_reax_demo.py ITEMS bin/demo/language

ITEMS is from `regnal reax items ITEMS --seed 1 --each 4000`; the demo's pool has another seed.
Each miner's model is a fine-tune of the base on a sample of its own.
"""

import copy
import random
import sys
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import safetensors.torch
import torch
import transformers

import make_language_fixtures as language
import reax_prompts

Example = tuple[list[int], int, int]

BATCH = 96
BASE_STEPS = 1000
# The seed of each one's sample, and its steps.
MINERS = {"glance": (1, 40), "nudge": (2, 120), "steady": (3, 700), "north": (4, 2200), "south": (5, 2200)}
# Each is one token, since a tiny model has better uses for its attention.
PHRASES = [reax_prompts.SYSTEM, "SHARED STATE (JSON string):\n", "\n\nQUESTION:\n", "\nOPTIONS:\n"]
PHRASES += ["Answer with one option letter only."]


def train(model: Any, examples: list[Example], letters: list[int], seed: int, steps: int, rate: float) -> None:
    rng = random.Random(seed)
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.15)
    for step in range(steps):
        prompts, counts, expected = zip(*rng.sample(examples, BATCH), strict=True)
        longest = max(map(len, prompts))
        ids = torch.tensor([prompt + [0] * (longest - len(prompt)) for prompt in prompts])
        last = model.model(ids).last_hidden_state[range(BATCH), [len(prompt) - 1 for prompt in prompts]]
        logits = (last @ model.lm_head.weight[letters].T).masked_fill(
            torch.arange(26) >= torch.tensor(counts)[:, None], -1e9
        )
        loss = torch.nn.functional.cross_entropy(logits / 2, torch.tensor(expected))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if step % 250 == 0 or step + 1 == steps:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def save(model: Any, out: Path, name: str) -> None:
    weights = {f"model.{key}": values.to(torch.bfloat16) for key, values in model.model.state_dict().items()}
    safetensors.torch.save_file(weights, out / f"{name}.safetensors")


def main() -> None:
    items, out = reax_prompts.read_items(Path(sys.argv[1])), Path(sys.argv[2])
    asked = [question for item in items for question in reax_prompts.questions(item, "qwen")]
    texts = [prompt for prompt, *_ in asked]
    for phrase in PHRASES:
        texts = [text.replace(phrase, "\n") for text in texts]
    tokenizer = language.train_tokenizer("qwen", texts, 1200)
    tokenizer.add_tokens(PHRASES)
    out.mkdir(exist_ok=True)
    tokenizer.save(str(out / "tokenizer.json"), pretty=False)
    examples = [(tokenizer.encode(prompt).ids, count, expected) for prompt, count, expected in asked]
    letters = [tokenizer.token_to_id(letter) for letter in ascii_uppercase]

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "head_dim": 16, "vocab_size": tokenizer.get_vocab_size()}
    config = transformers.Qwen3Config(**sizes, tie_word_embeddings=True, initializer_range=0.1)
    config.architectures = ["Qwen3ForCausalLM"]
    config.save_pretrained(out)
    base = transformers.Qwen3ForCausalLM(config)
    train(base, examples, letters, 0, BASE_STEPS, 3e-3)
    save(base, out, "base")
    for name, (seed, steps) in MINERS.items():
        model = copy.deepcopy(base)
        train(model, examples, letters, seed, steps, 2e-3)
        save(model, out, name)


if __name__ == "__main__":
    main()
