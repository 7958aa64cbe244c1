"""The benchmarks and checks for a CPU, in fp32."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fixtures
import peer
from harness import Bench, execute


def agreement(bench: Bench) -> None:
    suite = bench.photographs(21, png_every=3)
    samples, models = peer.read_suite(suite), [fixtures.package(bench.work, shape) for shape in fixtures.SHAPES]
    for model, ours in zip(models, bench.logits(suite, models), strict=True):
        theirs = peer.run(peer.pytorch("cpu"), model, samples)
        gap = np.abs(np.array([ours[digest] for digest in peer.digests(samples)]) - theirs).max()
        bench.report(f"Logits of {model.name}", f"within {gap:.1e} of PyTorch's", gap < 1e-3)


def cifake(bench: Bench) -> None:
    ours, theirs = bench.race("The four CIFAKE detectors", *bench.detectors(), {"pytorch": 3})
    gap = max(abs(a["sn34_score"] - b["sn34_score"]) for a, b in zip(ours.lines, theirs.lines[:-1], strict=True))
    bench.report("Their scores", f"within {gap:.1e} of PyTorch's", gap < 1e-4)


def single(bench: Bench) -> None:
    for shape, count, target in [("resnet-50", 600, 2), ("vit-b16", 150, 0.95), ("convnext-t", 450, 0.95)]:
        targets = {"pytorch": target, "onnxruntime": 0.95}
        bench.race(f"{shape} on {count}", bench.photographs(count), [fixtures.package(bench.work, shape)], targets)


def field(bench: Bench) -> None:
    models = [fixtures.package(bench.work, "resnet-18", seed=seed) for seed in range(8)]
    ours, _ = bench.race("Eight resnet-18 on 200, half PNG", bench.photographs(200, 2), models, {"pytorch": 2})
    excess = ours.peak_mib - sum((model / "model.safetensors").stat().st_size for model in models) / 2**20
    bench.report("Their memory", f"the weights plus {excess:.0f} MiB", excess < 1024)


def untuned(bench: Bench) -> None:
    for shape in ["resnet-odd", "vit-odd", "vit-long", "convnext-odd"]:
        bench.race(f"{shape} on 333", bench.photographs(333), [fixtures.package(bench.work, shape)], {"pytorch": 1})


def defence(bench: Bench) -> None:
    files, king = fixtures.photographs(bench.work, 2400), [fixtures.package(bench.work, "resnet-50")]
    suites = [fixtures.suite(bench.work, *version) for version in [("v1", files[:2000]), ("v2", files[400:])]]
    with tempfile.TemporaryDirectory() as cache:
        first, second = (bench.evaluate(suite, king, Path(cache)).seconds for suite in suites)
    figure = f"{second:.2f} s against {first:.2f} s: {first / second:.2f}x"
    bench.report("A defence with 20% new samples", figure, first / second >= 4)


def memory(bench: Bench) -> None:
    files, model = fixtures.photographs(bench.work, 500), fixtures.package(bench.work, "resnet-thin")
    for count in [5_500, 55_000]:
        ran = bench.evaluate(fixtures.suite(bench.work, "repeated", files * (count // len(files))), [model])
        figure = f"{ran.peak_mib:.0f} MiB, {ran.seconds:.1f} s"
        bench.report(f"Memory for {ran.lines[0]['samples']} samples", figure, ran.peak_mib < 1024)


def steady(bench: Bench) -> None:
    models = map(partial(fixtures.package, bench.work), ["resnet-50", "vit-b16", "convnext-t", "resnet-18"])
    for line in bench.ours("bench", "model", *models).lines:
        flops, limit = line["samples_per_s"] * line["flops_per_sample"], line["matrix_flops_per_s"]
        figure = f"{line['samples_per_s']:.1f} a second, {flops / limit:.0%} of {limit / 1e9:.0f} GFLOP/s"
        bench.report(f"Steady {line['model']}", figure)


def log(bench: Bench) -> None:
    ran = execute([bench.regnal, "bench", "log", "--json", "--events", 10_000_000, "--dir", bench.work])
    figures = ran.lines[0]
    for work in ["append", "replay"]:
        ratio = figures[f"{work}_ratio"]
        bench.report(f"Log {work}", f"{figures[f'{work}_per_s']:,.0f} a second, {ratio:.2f}x SQLite", ratio >= 1)
    figure = f"{figures['verify_per_s']:,.0f} a second, {figures['verify_cost']:.2f}x the time in memory"
    bench.report("Log audit", figure, figures["verify_cost"] <= 2)
    figure = f"{figures['restart_s']:.2f} s, {figures['restart_cost']:.2f}x the time of sled's open"
    bench.report("Log start", figure, figures["restart_cost"] <= 2)
    figure = f"{ran.peak_mib:.0f} MiB, with events of {figures['event_bytes']:.0f} bytes"
    bench.report("Log memory", figure, ran.peak_mib < 500)


PARTS = [agreement, cifake, single, field, untuned, defence, memory, steady, log]
