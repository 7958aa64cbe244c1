"""Running Regnal and its peers as whole processes, in alternation, and keeping the figures."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fixtures

Command = Sequence[str | Path | int]


@dataclass
class Ran:
    seconds: float
    peak_mib: float
    lines: list[dict[str, Any]]
    stderr: str


def execute(command: Command) -> Ran:
    # A child's peak memory starts at its parent's, so a small launcher stands between.
    launcher = (
        "import os, sys, time; start = time.perf_counter();"
        "_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0);"
        "print([time.perf_counter() - start, usage.ru_maxrss / 1024]); sys.exit(status != 0)"
    )
    done = subprocess.run([sys.executable, "-Sc", launcher, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    *lines, (seconds, peak_mib) = map(json.loads, done.stdout.splitlines())
    return Ran(seconds, peak_mib, lines, done.stderr)


@dataclass
class Bench:
    regnal: Path
    device: str
    work: Path
    rounds: int
    cifake: Path | None
    failed: list[str] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)

    def report(self, work: str, figure: str, holds: bool = True) -> None:
        print(f"{time.perf_counter() - self.began:4.0f} s  {'ok  ' if holds else 'MISS'}  {work}: {figure}", flush=True)
        if not holds:
            self.failed.append(work)

    def ours(self, *arguments: str | Path | int, device: str | None = None, cache: Path | None = None) -> Ran:
        """Without a `cache`, no output is cached, though compiled kernels are."""
        if cache is None:
            cache = self.work / "cache"
            shutil.rmtree(cache / "outputs", ignore_errors=True)
        return execute([self.regnal, *arguments, "--json", "--device", device or self.device, "--cache", cache])

    def evaluate(self, suite: Path, models: Sequence[Path], cache: Path | None = None) -> Ran:
        return self.ours("eval", "--suite", suite, "--model", *models, cache=cache)

    def peer(self, runtime: str, suite: Path, models: Sequence[Path]) -> Ran:
        if runtime == "onnxruntime":
            for model in models:
                fixtures.export_onnx(model)
        return execute([sys.executable, Path(__file__).with_name("peer.py"), runtime, self.device, suite, *models])

    def alternate(self, *contestants: Callable[[], Ran]) -> list[Ran]:
        """Each one's median run."""
        rounds = [[contestant() for contestant in contestants] for _ in range(self.rounds)]
        medians = [statistics.median_low(run.seconds for run in runs) for runs in zip(*rounds, strict=True)]
        return [next(r[i] for r in rounds if r[i].seconds == median) for i, median in enumerate(medians)]

    def race(self, work: str, suite: Path, models: Sequence[Path], targets: dict[str, float]) -> list[Ran]:
        """Reports each peer's time over ours, whole process, and checks that all did the same job."""
        peers: list[Callable[[], Ran]] = [lambda name=name: self.peer(name, suite, models) for name in targets]  # type: ignore[misc]
        ours, *others = self.alternate(lambda: self.evaluate(suite, models), *peers)
        for (name, target), theirs in zip(targets.items(), others, strict=True):
            for our, their in zip(ours.lines, theirs.lines[:-1], strict=True):
                assert our["samples"] == their["samples"], (our, their)
            ratio, warm = theirs.seconds / ours.seconds, theirs.lines[-1]["seconds_after_imports"] / ours.seconds
            figure = f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s: {ratio:.2f}x, {warm:.2f}x without imports"
            # A real run is far longer than these, so imports must not be what wins.
            self.report(f"{work}, {name}", f"{figure}; {ours.peak_mib:.0f} MiB", warm >= target)
        return [ours, *others]

    def logits(self, suite: Path, models: Sequence[Path]) -> list[dict[str, list[float]]]:
        """Each model's logits, by the hash of the sample."""
        with tempfile.TemporaryDirectory() as out:
            self.ours("eval", "--suite", suite, "--outputs", out, "--model", *models)
            files = [(Path(out) / f"{model.name}.jsonl").read_text().splitlines() for model in models]
        return [{row["sample"]: row["logits"] for row in map(json.loads, lines)} for lines in files]

    def photographs(self, count: int, png_every: int = 0) -> Path:
        suite = fixtures.suite(self.work, f"photos-{png_every}", fixtures.photographs(self.work, count, png_every))
        os.sync()
        return suite

    def detectors(self) -> tuple[Path, list[Path]]:
        """The CIFAKE suite and its four detectors."""
        assert self.cifake, "pass --cifake DIR, a folder with cifake/ and detectors/"
        return self.cifake / "cifake" / "suite.yaml", sorted((self.cifake / "detectors").iterdir())
