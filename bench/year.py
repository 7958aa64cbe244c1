"""A simulated year on a full subnet: the node's memory and its log, quarter by quarter."""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

BLOCKS_A_WEEK = 7 * 7200
HOTKEYS = 256
MODELS = ["convnext-a", "convnext-b", "resnet", "hasty-vit"]


def scenario(work: Path, weeks: int, submissions_a_week: int) -> str:
    """A new version each week. Once the subnet is full, each newcomer evicts the oldest miner."""
    lines = ["rules = 'gas'", f"until = {weeks * BLOCKS_A_WEEK}"]
    lines += [f"[[suite]]\nblock = {week * BLOCKS_A_WEEK}\npath = 'week-{1 + week % 2}.yaml'" for week in range(weeks)]
    for number in range(weeks * submissions_a_week):
        block = 10 + number * BLOCKS_A_WEEK // submissions_a_week
        package = shutil.copytree(work / "models" / MODELS[number % len(MODELS)], work / f"packages/{number}")
        (package / "README.md").write_text(f"Submission {number}")
        if number >= HOTKEYS:
            lines.append(f"[[deregister]]\nblock = {block - 1}\nminer = 'm{number - HOTKEYS}'")
        lines.append(f"[[submit]]\nblock = {block}\nminer = 'm{number}'\npackage = 'packages/{number}'")
    return "\n".join(lines)


def resident_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmRSS")), 0.0)


def disk_mib(folder: Path) -> float:
    return int(subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout.split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--submissions", type=int, default=20, help="in a week")
    parser.add_argument("--regnal", type=Path, default=Path("target/release/regnal"))
    options = parser.parse_args()
    regnal = options.regnal.resolve()

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(shutil.copytree(Path(__file__).parent.parent / "bin/demo", f"{temporary}/work"))
        subprocess.run([regnal, "demo-media", work / "media", "--per-dataset=30"], check=True, capture_output=True)
        (work / "year.toml").write_text(scenario(work, options.weeks, options.submissions))
        command = [str(regnal), "simulate", "year.toml", "--data=data"]
        start, quarter, peak = time.perf_counter(), 1, 0.0
        with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, text=True) as node:
            for line in node.stdout or []:
                peak = max(peak, resident_mib(node.pid))
                block = int(line.split()[1]) if line.startswith("block") else 0
                if quarter <= 4 and block >= (quarter * options.weeks / 4 - 1) * BLOCKS_A_WEEK:
                    events = int((work / "data/export/checkpoint").read_text().splitlines()[1])
                    store, export = disk_mib(work / "data/log"), disk_mib(work / "data/export/events")
                    print(
                        f"quarter {quarter}: {time.perf_counter() - start:.0f} s, at most {peak:.0f} MiB resident, "
                        f"{events} events, {store:.1f} MiB in the store and {export:.1f} MiB in the export",
                        flush=True,
                    )
                    quarter, peak = quarter + 1, 0.0
        if node.returncode != 0:
            raise SystemExit("the simulation failed")
        start = time.perf_counter()
        subprocess.run([regnal, "audit", work / "data", "--state", work / "state"], check=True, capture_output=True)
        print(f"The audit passes, in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
