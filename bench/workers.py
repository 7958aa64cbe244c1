"""A scenario on one remote worker and on two, each held to one core, and then the node among simulated workers.

Every run has a new node and empty caches. The node and the broker share the workers' two cores.
"""

import argparse
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

FLEETS = [
    "--workers 64",
    "--workers 256",
    "--workers 64 --rate 2000",
    "--workers 8 --passes 1 --samples 8000 --rate 10000 --fetch 200",
]


@contextmanager
def running(command: list[str]) -> Iterator[None]:
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def seconds(regnal: str, url: str, scenario: str, cores: int) -> float:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as workers:
        config = f"[workers]\nnats = '{url}'\n[workers.keys]\n"
        for core in range(cores):
            worker = [regnal, "worker", "--data", f"{folder}/{core}"]
            config += f"core-{core} = '{subprocess.check_output([*worker, '--show-key'], text=True).strip()}'\n"
            workers.enter_context(running(["taskset", "--cpu-list", str(core), *worker, "--nats", url]))
        (Path(folder) / "workers.toml").write_text(config)
        options = ["--data", f"{folder}/node", "--workers", f"{folder}/workers.toml"]
        start = time.perf_counter()
        subprocess.run([regnal, "simulate", scenario, *options], check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help="without any, the simulated workers are measured")
    parser.add_argument("--regnal", default="target/release/regnal")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    url = f"nats://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as store,
        running(["nats-server", "-js", "-sd", store, "-a", "127.0.0.1", "-p", port]),
    ):
        time.sleep(1)
        for scenario in options.scenarios:
            rounds = [
                [seconds(options.regnal, url, scenario, cores) for cores in (1, 2)] for _ in range(options.rounds)
            ]
            one, two = map(statistics.median, zip(*rounds, strict=True))
            print(f"{scenario}: {one:.1f} s on one worker, and {two:.1f} s on two ({one / two:.2f}x)")
        for fleet in [] if options.scenarios else FLEETS:
            command = [options.regnal, "bench", "workers", "--json", "--nats", url, *fleet.split()]
            measured = json.loads(subprocess.check_output(command))
            print(f"{fleet}: {measured['busy']:.1%} busy, at {measured['samples_per_s']:.0f} samples a second")


if __name__ == "__main__":
    main()
