"""The benchmarks and checks for a GPU."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers

import fixtures
import language
import peer
from harness import Bench, execute

FAMILIES = ["vit-b16", "resnet-50", "convnext-t"]
SAMPLES = 20_000
BATCH = 256


def first_start(bench: Bench) -> None:
    model, (file,) = fixtures.package(bench.work, "vit-b16", "bfloat16"), fixtures.photographs(bench.work, 1)
    with tempfile.TemporaryDirectory() as cache:
        first, second = (bench.ours("predict", "--model", model, file, cache=Path(cache)).seconds for _ in range(2))
    bench.report("One picture through vit-b16", f"{first:.2f} s the first time ever, then {second:.2f} s")


def agreement(bench: Bench) -> None:
    """Gaps are the largest over all logits, as a share of the range of PyTorch's."""
    suite = bench.photographs(99)
    samples = peer.read_suite(suite)
    digests = peer.digests(samples)
    for dtype in ["float32", "float16", "bfloat16"]:
        models = [fixtures.package(bench.work, shape, dtype) for shape in fixtures.SHAPES]
        for model, by_digest in zip(models, bench.logits(suite, models), strict=True):
            ours = np.array([by_digest[digest] for digest in digests])
            exact, alike = (peer.run(peer.pytorch("cuda", exact), model, samples) for exact in (True, False))
            gaps = [np.abs(a - b).max() / np.ptp(exact) for a, b in [(ours, alike), (ours, exact), (alike, exact)]]
            figure = "{:.2%} from PyTorch's, and {:.2%} from true fp32, which PyTorch's are {:.2%} from".format(*gaps)
            bench.report(f"Logits of {model.name}", figure, gaps[0] < 0.02)


def alone(bench: Bench) -> None:
    files = fixtures.photographs(bench.work, 3 * BATCH)
    for model in [fixtures.package(bench.work, s, dtype) for s in FAMILIES for dtype in ["float32", "bfloat16"]]:
        batched, single = (
            np.array([line["logits"] for line in bench.ours("predict", "--model", model, *some).lines])
            # The engine's three lanes take one of three files each.
            for some in (files, files[:3])
        )
        gap = np.abs(batched[:3] - single).max() / np.ptp(batched)
        bench.report(f"{model.name} alone", f"{gap:.2%} of the range from the same in a batch", gap < 0.01)


def cifake(bench: Bench) -> None:
    suite, models = bench.detectors()
    gpu, cpu = (bench.ours("eval", "--suite", suite, "--model", *models, device=d).lines for d in ("cuda", "cpu"))
    gap = max(abs(a["sn34_score"] - b["sn34_score"]) for a, b in zip(gpu, cpu, strict=True))
    bench.report("The four CIFAKE detectors", f"scores within {gap:.1e} of the CPU's", gap < 1e-3)


def node(bench: Bench) -> None:
    reigns = []
    for device in ["cuda", "cpu"]:
        lines = execute([bench.regnal, "demo", "--json", "--device", device]).lines
        reigns.append([(reign["model"], reign["from_block"], reign["defences"]) for reign in lines])
    bench.report("The demo's reigns", f"{reigns[0]} on the GPU", reigns[0] == reigns[1] != [])


def crowded(bench: Bench) -> None:
    """With the card nearly full, the batch must shrink and the run must finish."""
    suite, model = bench.photographs(3 * BATCH), fixtures.package(bench.work, "resnet-50")
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (5 << 30), dtype=torch.uint8, device="cuda")
    try:
        ran = bench.evaluate(suite, [model])
    finally:
        del ballast
        torch.cuda.empty_cache()
    shrinks = ran.stderr.count("batch shrinks")
    figure = f"the batch shrank {shrinks} times, and {ran.lines[0]['samples']} samples were scored"
    bench.report("With 5 GiB free", figure, shrinks > 0 and ran.lines[0]["samples"] == 3 * BATCH)


def tuned_pytorch(path: Path) -> float:
    """Samples a second in bf16, with fused attention, channels last and cuDNN's autotuner."""
    torch.backends.cudnn.benchmark = True
    model = transformers.AutoModelForImageClassification.from_pretrained(path, dtype=torch.bfloat16)
    model = model.cuda().eval().to(memory_format=torch.channels_last)
    pixels = torch.randn(BATCH, 3, 224, 224, device="cuda", dtype=torch.bfloat16).to(memory_format=torch.channels_last)
    with torch.inference_mode():
        for batches in (10, 50):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(batches):
                model(pixels)
            torch.cuda.synchronize()
    return batches * BATCH / (time.perf_counter() - start)


def steady(bench: Bench) -> None:
    models = [fixtures.package(bench.work, shape, "bfloat16") for shape in [*FAMILIES, "resnet-18"]]
    for model, line in zip(models, bench.ours("bench", "model", "--seconds", 2, *models).lines, strict=True):
        ours, theirs = line["samples_per_s"], tuned_pytorch(model)
        rate = ours * line["flops_per_sample"] / 1e12
        figure = f"{ours:,.0f} a second ({rate:.0f} TFLOP/s) against {theirs:,.0f}: {ours / theirs:.2f}x"
        bench.report(f"Steady {model.name}", figure, ours / theirs >= 0.9)
    torch.cuda.empty_cache()


def single(bench: Bench) -> None:
    suite = bench.photographs(SAMPLES)
    limit = bench.evaluate(suite, [fixtures.package(bench.work, "resnet-thin", "bfloat16")]).seconds
    bench.report("The decoders' limit", f"{limit:.2f} s with a model that costs next to nothing")
    for shape in FAMILIES:
        bench.race(f"{shape} in bf16", suite, [fixtures.package(bench.work, shape, "bfloat16")], {"pytorch": 2})


def field(bench: Bench) -> None:
    models = [fixtures.package(bench.work, FAMILIES[i % 3], "bfloat16", seed=i // 3) for i in range(8)]
    bench.race("Eight of those in bf16", bench.photographs(SAMPLES), models, {"pytorch": 5})


def draw(bench: Bench) -> None:
    """A model of Qwen3-4B's shape. The tests' small tokenizer makes the generated items about as long as real ones."""
    folder, items = bench.work / "qwen3-4b", bench.work / "items.jsonl"
    if not items.exists():
        sizes = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_key_value_heads": 8}
        with torch.device("cuda"):
            config = transformers.Qwen3Config(**sizes, tie_word_embeddings=True)
            transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        tokenizer = Path(__file__).parents[1] / "engine/tests/fixtures/language/tokenizers/qwen"
        shutil.copytree(tokenizer, folder, dirs_exist_ok=True)
        execute([bench.regnal, "reax", "items", items, "--each", 90, "--seed", 0, "--json"])
    ratio, figure = language.race(bench.regnal, folder, "qwen", items, "bf16", "cuda")
    bench.report("A REAX draw", figure, ratio >= 2)


PARTS = [first_start, agreement, alone, cifake, node, crowded, steady, single, field, draw]
