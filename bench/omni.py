"""Qwen2.5-Omni packages with random weights, and Transformers' way from a clip to an answer."""

import json
import tomllib
from pathlib import Path
from typing import Any

import av
import numpy
import safetensors.torch
import tokenizers
import torch
import torchvision
import transformers
from qwen_omni_utils.v2_5.vision_process import smart_nframes, smart_resize

PRESET = Path(__file__).parent.parent / "config" / "presets" / "witness.toml"
PROMPT: str = tomllib.loads(PRESET.read_text())["prompts"]["model"]
MARKS = {"video_token": "<|VIDEO|>", "audio_token": "<|AUDIO|>", "image_token": "<|IMAGE|>"}
MARKS |= {f"{sense}_{end}_token": f"<|{sense}_{end}|>" for sense in ["vision", "audio"] for end in ["bos", "eos"]}
# It leans on what published templates do: a namespace, loop variables, trimmed blocks and Python's methods.
TEMPLATE = """{% set clips = namespace(count=0) %}
{% for message in messages %}
    {% if loop.first and message['role'] != 'system' %}
<|im_start|>system
Watch.{{ eos_token }}
    {% endif %}
<|im_start|>{{ message.role }}
    {% for part in message['content'] %}
        {% if 'video' in part or part.get('type') == 'video' %}
            {% set clips.count = clips.count + 1 %}
{{ clips.count }}<|vision_bos|><|VIDEO|><|vision_eos|>
        {%- else %}{{ part['text'].strip() }}{% endif %}
    {% endfor %}
{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def prompt(seconds: float) -> str:
    return PROMPT.replace("{duration}", f"{seconds:.3f}")


def make_tokenizer(merges: int = 0, phrases: list[str] | None = None, size: int = 0) -> Any:
    """Bytes, merges that are learned from the prompt, phrases, and fillers up to `size`."""
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special, alphabet = ["<|im_start|>", "<|im_end|>", *MARKS.values()], inner.pre_tokenizer.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(special) + len(alphabet) + merges, special_tokens=special, initial_alphabet=alphabet
    )
    inner.train_from_iterator([PROMPT], trainer)
    file = json.loads(inner.to_str())
    file["model"]["vocab"] |= {f"Ġword{number}": number for number in range(inner.get_vocab_size(), size)}
    inner = tokenizers.Tokenizer.from_str(json.dumps(file))
    inner.add_tokens(phrases or [])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|im_end|>", pad_token="<|im_end|>", extra_special_tokens=MARKS
    )


def make_thinker(tokenizer: Any, text: dict[str, Any], vision: dict[str, Any], audio: dict[str, Any]) -> Any:
    ids, width = {name: tokenizer.convert_tokens_to_ids(mark) for name, mark in MARKS.items()}, text["hidden_size"]
    config = transformers.Qwen2_5OmniThinkerConfig(
        text_config=text | {"vocab_size": len(tokenizer)},
        vision_config=vision | {"out_hidden_size": width},
        audio_config=audio | {"output_dim": width},
        **{f"{kind}_token_index": ids[f"{kind}_token"] for kind in ["video", "audio", "image"]},
        audio_start_token_id=ids["audio_bos_token"],
        audio_end_token_id=ids["audio_eos_token"],
        vision_start_token_id=ids["vision_bos_token"],
        eos_token_id=tokenizer.eos_token_id,
    )
    return transformers.Qwen2_5OmniThinkerForConditionalGeneration(config).eval()


def save_settings(thinker: Any, tokenizer: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    for name, settings in {
        "config": {"model_type": "qwen2_5_omni", "thinker_config": thinker.config.to_diff_dict()},
        "tokenizer_config": {"eos_token": tokenizer.eos_token},
        "preprocessor_config": {"feature_size": 128, "chunk_length": 300},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(settings, indent=1) + "\n")


def save_weights(thinker: Any, file: Path, parts: tuple[str, ...] = ("",)) -> None:
    """In bf16, under the names that Qwen publishes."""
    names = {"model.language_model.": "model.", "model.visual.": "visual.", "model.audio_tower.": "audio_tower."}
    weights = {}
    for key, values in thinker.state_dict().items():
        key = next((new + key.removeprefix(old) for old, new in names.items() if key.startswith(old)), key)
        if key.startswith(parts):
            weights[f"thinker.{key}"] = values.to(torch.bfloat16).clone()
    safetensors.torch.save_file(weights, file)


def decode(clip: Path) -> tuple[Any, Any]:
    """All the frames, as `[frame, channel, row, column]`, and the sound."""
    with av.open(clip) as file:
        frames = numpy.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    with av.open(clip) as file:
        sound = numpy.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    return torch.from_numpy(frames).permute(0, 3, 1, 2), sound


def sample(frames: Any) -> Any:
    return frames[torch.linspace(0, len(frames) - 1, smart_nframes({}, len(frames), 8)).round().long()]


def make_processor(tokenizer: Any, seconds: int = 300) -> Any:
    extractor = transformers.WhisperFeatureExtractor(feature_size=128, chunk_length=seconds)
    images, videos = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
    return transformers.Qwen2_5OmniProcessor(images, videos, extractor, tokenizer, TEMPLATE)


def inputs(processor: Any, frames: Any, sound: Any, text: str, pixels: tuple[int, int] = (100_352, 230_400)) -> Any:
    """From frames that have been sampled. They are resized as Qwen's own utilities do it."""
    size, bicubic = smart_resize(*frames.shape[2:], 28, *pixels), torchvision.transforms.InterpolationMode.BICUBIC
    frames = torchvision.transforms.functional.resize(frames, size, bicubic, antialias=True).float()
    content = [{"type": "video", "video": "clip.mp4"}, {"type": "text", "text": text}]
    chat = processor.tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], chat_template=TEMPLATE, add_generation_prompt=True, tokenize=False
    )
    clip = {"videos": [frames], "audio": [sound], "audio_from_video_indices": [0], "load_audio_from_video": True}
    return processor(text=chat, **clip, do_resize=False, return_tensors="pt")


def generate(thinker: Any, given: Any, tokens: int) -> Any:
    with torch.inference_mode():
        return thinker.generate(
            **given.to(thinker.dtype),
            use_audio_in_video=True,
            max_new_tokens=tokens,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
