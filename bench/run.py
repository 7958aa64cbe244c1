"""Runs Regnal beside its peers, and prints ratios. The exit status is 1 if a target or check is missed."""

import argparse
import sys
import traceback
from pathlib import Path

import transformers

import cpu
import gpu
import recordings
from harness import Bench


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="functions of cpu.py or gpu.py, and of recordings.py; all by default")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--regnal", type=Path, default=Path("target/release/regnal"))
    parser.add_argument("--work", type=Path, default=Path("target/bench"), help="keeps the models and pictures")
    parser.add_argument("--rounds", type=int, default=3, help="of each race; the median counts")
    parser.add_argument("--cifake", type=Path, help="a folder with cifake/ and detectors/")
    options = parser.parse_args()

    parts = {part.__name__: part for part in (cpu if options.device == "cpu" else gpu).PARTS + recordings.PARTS}
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(parts)}")
    if not options.cifake:
        print("Without --cifake, the CIFAKE detectors are left out.")
        del parts["cifake"]
    transformers.logging.disable_progress_bar()
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.regnal.resolve(), options.device, options.work.resolve(), options.rounds, options.cifake)
    for name in options.parts or parts:
        try:
            parts[name](bench)
        except Exception:
            # Time on a GPU is short, so one failure does not cost the other figures.
            bench.report(name, traceback.format_exc(limit=-2), holds=False)
    return int(bool(bench.failed))


if __name__ == "__main__":
    sys.exit(main())
