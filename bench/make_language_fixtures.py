"""Writes engine/tests/fixtures/language: a tiny random model of each family, and what Transformers makes of it.

Usage: make_language_fixtures.py
"""

import json
import shutil
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from tokenizers import normalizers, pre_tokenizers

import reax_prompts

OUT = Path(__file__).parent.parent / "engine" / "tests" / "fixtures" / "language"
PUBLISHED = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 400
SPLIT = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
MARKERS = {
    "qwen": ["<|im_start|>", "<|im_end|>", "<think>", "</think>"],
    "llama3": ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
    "gemma3": ["<bos>", "<start_of_turn>", "<end_of_turn>"],
    "gemma4": ["<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>"],
}

SMALL = {"hidden_size": 20, "intermediate_size": 27, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": VOCABULARY}
EXPERTS = {"num_experts": 5, "moe_intermediate_size": 9}
LINEAR = {"linear_key_head_dim": 6, "linear_value_head_dim": 70, "linear_num_key_heads": 1, "linear_num_value_heads": 2}
HYBRID = LINEAR | {"head_dim": 16, "num_hidden_layers": 4, "layer_types": ["linear_attention", "full_attention"] * 2}
SLIDING = {"sliding_window": 70, "num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 300.0, "factor": 4.0, "original_max_position_embeddings": 128}
QWEN_VISION = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1, "patch_size": 2}
QWEN_VISION |= {"out_hidden_size": 20, "num_position_embeddings": 4}
SIGLIP = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
SIGLIP |= {"image_size": 4, "patch_size": 2}
GEMMA4 = SLIDING | {"global_head_dim": 16, "final_logit_softcapping": 5.0}
PER_LAYER = {"hidden_size_per_layer_input": 3, "vocab_size_per_layer_input": VOCABULARY}
ONE_KEY = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}

# The layout, the class, the settings of the text and, for a multimodal model, the others.
MODELS: dict[str, tuple[str, str, dict[str, Any], dict[str, Any] | None]] = {
    "llama": (
        "llama3",
        "LlamaForCausalLM",
        {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
        None,
    ),
    "qwen3": (
        "qwen",
        "Qwen3ForCausalLM",
        {"tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
        | {"rope_parameters": YARN, "max_position_embeddings": 512},
        None,
    ),
    "qwen3-moe": ("qwen", "Qwen3MoeForCausalLM", EXPERTS | {"num_experts_per_tok": 2, "mlp_only_layers": [1]}, None),
    "qwen3.5": (
        "qwen",
        "Qwen3_5ForCausalLM",
        HYBRID | {"layer_types": ["full_attention", "linear_attention"] * 2},
        None,
    ),
    "qwen3.5-moe": (
        "qwen",
        "Qwen3_5MoeForConditionalGeneration",
        HYBRID | EXPERTS | {"num_experts_per_tok": 3, "shared_expert_intermediate_size": 7},
        {"vision_config": QWEN_VISION},
    ),
    "decider": ("qwen", "Qwen3_5Model", HYBRID, {"vision_config": QWEN_VISION}),
    "gemma3": (
        "gemma3",
        "Gemma3ForCausalLM",
        SLIDING | {"query_pre_attn_scalar": 5, "final_logit_softcapping": 4.0},
        None,
    ),
    "gemma3-multimodal": (
        "gemma3",
        "Gemma3ForConditionalGeneration",
        {"sliding_window": 13, "sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        {"vision_config": SIGLIP, "mm_tokens_per_image": 1},
    ),
    "gemma4": (
        "gemma4",
        "Gemma4ForCausalLM",
        GEMMA4 | PER_LAYER | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
        None,
    ),
    "gemma4-moe": (
        "gemma4",
        "Gemma4ForConditionalGeneration",
        GEMMA4 | ONE_KEY | EXPERTS | {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "top_k_experts": 2},
        {},
    ),
    "gemma4-unified": ("gemma4", "Gemma4UnifiedForConditionalGeneration", GEMMA4 | ONE_KEY, {}),
}


def items() -> list[dict[str, Any]]:
    def item(name: str, state: Any, *questions: tuple[Any, list[Any]]) -> dict[str, Any]:
        asked = [
            {"instructions": a, "criteria": dict(zip("zyxwv", b, strict=False)), "expected": "y"} for a, b in questions
        ]
        kind = {"tier": "mirror", "part": "T", "area": "tools", "task_type": "mixed", "gold": False}
        return {"id": name, **kind, "state": state, "questions": asked}

    ledger = {"z": [1, 2.50, 3.0, 1e16, 1.5e-7, 10**30, None], "a": {"note": 'Cafe\u0301 "Zoë"\t日本  🙂'}}
    return [
        item("a", None, ("Which is larger?", ["1234567", "98"])),
        item("b", ledger, ("It's which? ", ["x", {"t": [1, 2]}, " y"]), ({"ask": "And now?"}, ["up", "down"])),
        item("c", "river " * 25, ("Which   flows?\n\n", ["stone", "water", "bell", "moth", "ÉTÉ"])),
    ]


def train_tokenizer(layout: str, texts: list[str], size: int = VOCABULARY) -> Any:
    """With the pipeline of that family's published tokenizers."""
    markers, is_gemma = MARKERS[layout], layout.startswith("gemma")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=is_gemma, ignore_merges=layout == "llama3"))
    if is_gemma:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
        alphabet, extra = list(ascii_uppercase), [f"<0x{byte:02X}>" for byte in range(256)]
    else:
        tokenizer.normalizer = normalizers.NFC() if layout == "qwen" else None
        split = tokenizers.Regex(SPLIT % (r"\p{N}" if layout == "qwen" else r"\p{N}{1,3}"))
        byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(split, "isolated"), byte_level])
        alphabet, extra = sorted(pre_tokenizers.ByteLevel.alphabet()), []
    settings = {"special_tokens": markers + extra, "initial_alphabet": alphabet, "show_progress": False}
    tokenizer.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=size, **settings))
    file = json.loads(tokenizer.to_str())
    file["added_tokens"] = file["added_tokens"][: len(markers)]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(file))
    if layout != "qwen":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"{markers[0]} $A", None, [(markers[0], 0)])
    return tokenizer


def save_tokenizer(tokenizer: Any, layout: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None if layout == "qwen" else MARKERS[layout][0],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")


def token_ids(tokenizer: Any, layout: str) -> list[list[int]]:
    prompts = [
        prompt for item in items() for prompt, *_ in reax_prompts.questions(item, layout, tokenizer.bos_token or "")
    ]
    return [tokenizer(prompt, add_special_tokens=False)["input_ids"] for prompt in prompts]


def build(name: str, text: dict[str, Any], others: dict[str, Any] | None) -> Any:
    kind = getattr(transformers, name)
    text = json.loads(json.dumps(SMALL | text))
    model = kind(kind.config_class(**(text if others is None else {"text_config": text, **others})))
    # Initial norms and biases would hide mistakes.
    for key, values in model.state_dict().items():
        is_matrix = values.dim() > 1 and "conv1d" not in key
        values.copy_(
            torch.randn_like(values) / values.shape[-1] ** 0.5 if is_matrix else values + 0.3 * torch.randn_like(values)
        )
    return model.to(torch.bfloat16)


def decider_logits(model: Any, folder: Path, letters: list[int], prompts: list[list[int]]) -> list[Any]:
    readout = torch.randn(26, 20).to(torch.float16)
    safetensors.torch.save_file({"weight": readout}, folder / "readout.safetensors")
    settings = {"format_version": 2, "attention_mode": "noncausal_full_attention", "pooling": "last"}
    settings |= {"base_model": "a/b", "revision": "0" * 40, "temperature": 1.3, "max_pixels": 4}
    settings |= {"codes": list(ascii_uppercase), "token_ids": letters}
    (folder / "decision_config.json").write_text(json.dumps(settings) + "\n")

    def last(ids: list[int]) -> Any:
        masks = {"full_attention": torch.zeros(1, 1, len(ids), len(ids)), "linear_attention": None}
        return model.language_model(torch.tensor([ids]), attention_mask=masks, use_cache=False).last_hidden_state[0, -1]

    return [readout.float() @ last(ids) for ids in prompts]


def rounded(rows: list[Any]) -> list[list[float]]:
    return [[round(value, 5) for value in row.tolist()] for row in rows]


def main() -> None:
    torch.set_grad_enabled(False)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    (OUT / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items()))
    ids, letters, expected = {}, {}, {}
    for layout in MARKERS:
        texts = [prompt for item in items()[:1] for prompt, *_ in reax_prompts.questions(item, layout)]
        save_tokenizer(train_tokenizer(layout, [*texts, "river 1234567 " * 9]), layout, OUT / "tokenizers" / layout)
        tokenizer = transformers.AutoTokenizer.from_pretrained(OUT / "tokenizers" / layout)
        ids[layout], letters[layout] = (
            token_ids(tokenizer, layout),
            tokenizer.convert_tokens_to_ids(list(ascii_uppercase)),
        )
    for name, (layout, kind, text, others) in MODELS.items():
        torch.manual_seed(0)
        folder = OUT / name
        build(kind, text, others).save_pretrained(folder, max_shard_size="40KB")
        (folder / "generation_config.json").unlink(missing_ok=True)
        model = getattr(transformers, kind).from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
        if name == "decider":
            rows = decider_logits(model, folder, letters[layout], ids[layout])
        else:
            rows = [model(torch.tensor([prompt])).logits[0, -1, letters[layout]] for prompt in ids[layout]]
        expected[name] = {"layout": layout, "logits": rounded(rows)}
    (OUT / "expected.json").write_text(json.dumps({"ids": ids, "models": expected}, separators=(",", ":")) + "\n")

    tokenizer = transformers.AutoTokenizer.from_pretrained(PUBLISHED)
    model = transformers.AutoModelForCausalLM.from_pretrained(PUBLISHED, dtype=torch.float32)
    prompts, columns = token_ids(tokenizer, "llama3"), tokenizer.convert_tokens_to_ids(list(ascii_uppercase))
    rows = [model(torch.tensor([prompt])).logits[0, -1, columns] for prompt in prompts]
    (OUT / "published.json").write_text(
        json.dumps({"ids": prompts, "logits": rounded(rows)}, separators=(",", ":")) + "\n"
    )


if __name__ == "__main__":
    main()
