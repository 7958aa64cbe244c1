"""A draw's worth of prompts through SmolLM2-135M-Instruct: Regnal beside Transformers, in fp32 and in bf16.

Usage: language.py ITEMS [--count 990]

ITEMS, such as REAX's dev set, is repeated up to the count with its words shuffled, so that prompts
have real lengths and share no more than real ones do.
"""

import argparse
import json
import random
import shutil
import time
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import huggingface_hub
import torch
import transformers

import reax_prompts
from harness import Command, execute

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# It lacks Llama 3's turn markers, so three of its other special tokens are renamed.
MARKERS = {"<repo_name>": "<|start_header_id|>", "<reponame>": "<|end_header_id|>", "<file_sep>": "<|eot_id|>"}
BATCH_TOKENS = [1, 512, 1024, 2048, 4096, 8192, 16384]


def model_folder(work: Path) -> Path:
    folder = work / "smollm2"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(huggingface_hub.hf_hub_download(MODEL, "model.safetensors"), folder / "model.safetensors")
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"]:
        text = Path(huggingface_hub.hf_hub_download(MODEL, name)).read_text()
        for old, new in MARKERS.items():
            text = text.replace(old, new)
        (folder / name).write_text(text)
    return folder


def draw(items: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    rng = random.Random(0)

    def shuffled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shuffled(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [shuffled(inner) for inner in value]
        return " ".join(rng.sample(value.split(" "), len(value.split(" ")))) if isinstance(value, str) else value

    def variant(number: int) -> dict[str, Any]:
        item, questions = items[number % len(items)], []
        for question in item["questions"]:
            options = {key: shuffled(text) for key, text in list(question["criteria"].items())[:25]}
            instructions = f"{number}. {shuffled(question['instructions'])}"
            questions.append({"instructions": instructions, "criteria": options, "expected": next(iter(options))})
        return item | {"id": f"{number:05}", "state": shuffled(item.get("state")), "questions": questions}

    return [variant(number) for number in range(count)]


def peer(model: Any, prompts: list[list[int]], letters: list[int], budget: int) -> tuple[float, Any]:
    """Sorted by length and padded on the right, which needs no mask, with only the letters' rows of the head."""
    began, logits = time.perf_counter(), torch.zeros(len(prompts), len(letters))
    order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    while order:
        longest = len(prompts[order[0]])
        batch, order = order[: max(1, budget // longest)], order[max(1, budget // longest) :]
        ids = torch.tensor(
            [prompts[index] + [0] * (longest - len(prompts[index])) for index in batch], device=model.device
        )
        last = model.model(ids, use_cache=False).last_hidden_state[
            range(len(batch)), [len(prompts[i]) - 1 for i in batch]
        ]
        logits[batch] = (last.float() @ model.lm_head.weight[letters].float().T).cpu()
    return time.perf_counter() - began, logits


def race(regnal: Path, folder: Path, layout: str, file: Path, precision: str, device: str) -> tuple[float, str]:
    """The peer's time over ours, and the figures behind it. Our responses are left beside the items."""
    items, responses = reax_prompts.read_items(file), file.with_name(f"{precision}.jsonl")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    asked = [question for item in items for question in reax_prompts.questions(item, layout, tokenizer.bos_token)]
    prompts = [tokenizer(prompt, add_special_tokens=False)["input_ids"] for prompt, *_ in asked]
    letters = tokenizer.convert_tokens_to_ids(list(ascii_uppercase))

    dtype = {"fp32": "float32", "bf16": "bfloat16"}[precision]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    trial = sorted(prompts, key=len)[len(prompts) // 2 :][: 32 if device == "cpu" else 256]
    with torch.inference_mode():
        peer(model, trial[:4], letters, 1024)
        budget = min(BATCH_TOKENS, key=lambda budget: peer(model, trial, letters, budget)[0])
        seconds, logits = peer(model, prompts, letters, budget)
    arguments = ["eval", "--rules", "reax", "--set", f'run.precision="{precision}"', "--no-cache", "--json"]
    ours = execute(
        [regnal, *arguments, "--device", device, "--items", file, "--model", folder, "--responses", responses]
    )

    lines = [json.loads(line)["probs"] for line in responses.read_text().splitlines()]
    answers = [answer for line in lines for answer in (line if isinstance(line, list) else [line])]
    keys = [[*question["criteria"], *["idk"] * item["idk"]] for item in items for question in item["questions"]]
    gaps = [
        2 * torch.tensor([answer[key] for key in own]).log() - row[: len(own)]
        for answer, own, row in zip(answers, keys, logits, strict=True)
    ]
    distance = max((gap - gap.mean()).abs().max().item() for gap in gaps)
    return seconds / ours.seconds, (
        f"{len(prompts)} prompts of {sum(map(len, prompts))} tokens in {ours.lines[0]['profile']['precision']}: "
        f"{ours.seconds:.1f} s for the whole process ({ours.peak_mib:.0f} MiB), against {seconds:.1f} s of inference "
        f"alone at {budget} tokens a batch: {seconds / ours.seconds:.2f}x. Logits differ by at most {distance:.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=Path)
    parser.add_argument("--count", type=int, default=990)
    parser.add_argument("--regnal", type=Path, default=Path("target/release/regnal"))
    parser.add_argument("--work", type=Path, default=Path("target/bench"))
    options = parser.parse_args()

    folder, file, regnal = model_folder(options.work), options.work / "draw.jsonl", options.regnal.resolve()
    items = draw(reax_prompts.read_items(options.items), options.count)
    file.write_text("".join(json.dumps(item) + "\n" for item in items))
    for precision in ["fp32", "bf16"]:
        print(race(regnal, folder, "llama3", file, precision, "cpu")[1], flush=True)
    score: Command = [regnal, "score", "--rules", "reax", "--json", "--items", file, file.with_name("fp32.jsonl")]
    one, pair = (
        min(execute([*score, *more]).seconds for _ in range(5)) for more in ([], [file.with_name("bf16.jsonl")])
    )
    print(
        f"`score` takes {1000 * one:.0f} ms for one model, and {1000 * pair:.0f} ms for a pair with its 400 resamples"
    )


if __name__ == "__main__":
    main()
