"""The API and the commands that read a log, on a million events."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


def timed(work: Callable[[], object], rounds: int) -> float:
    """The median, in milliseconds."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", default="1000000")
    parser.add_argument("--regnal", type=Path, default=Path("target/release/regnal"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as work:
        log = f"{work}/export"

        def regnal(*arguments: str) -> None:
            subprocess.run([options.regnal, *arguments], check=True, capture_output=True)

        regnal("bench", "log", "--events", options.events, "--dir", work, "--export", log)
        start = time.perf_counter()
        command = [options.regnal, "serve", log, "--listen=127.0.0.1:0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            url = json.loads(next(iter(server.stdout or [])))["dashboard"]
            print(f"{time.perf_counter() - start:8.1f} s   to start")

            def get(path: str) -> Any:
                with urllib.request.urlopen(f"{url}/api/{path}") as response:
                    return json.load(response)

            run, hotkeys = get("runs")["items"][0], get("hotkeys")["total"]
            paths = ["summary", "reigns?limit=1000", "runs?limit=1000", f"runs?version={run['version']}", "queue"]
            paths += [f"runs/{run['event']}", "hotkeys", "hotkeys?q=detector-v1", f"hotkeys/{run['hotkey']}"]
            for path in [*paths, "events?offset=500000"]:
                print(f"{timed(partial(get, path), 9):8.1f} ms  /api/{path}")
            asked = timed(partial(regnal, "explain", f"{url}/api", run["hotkey"]), 9)
            print(f"{asked:8.1f} ms  explain, through the API")
            status = Path(f"/proc/{server.pid}/status").read_text().splitlines()
            print(f"{hotkeys} hotkeys;", *next(line for line in status if line.startswith("VmHWM")).split())
            server.kill()
        for name, *rest in [["history"], ["explain", run["hotkey"]], ["what-if"], ["leaderboard"], ["diff", log]]:
            print(f"{timed(partial(regnal, name, log, *rest), 1) / 1000:8.2f} s   {name}")


if __name__ == "__main__":
    main()
