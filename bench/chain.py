"""Catching up on a simulated chain, beside a follower written with the Bittensor SDK. Run it with the SDK's Python."""

import argparse
import asyncio
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import bittensor

# The SDK takes too long over the whole span, so its time is scaled up from this many blocks.
PEER_BLOCKS = 256


async def follow(url: str, at_once: int) -> float:
    """Seconds a block, for reading each block's events and nothing else."""
    async with bittensor.Client(url, fallback_endpoints=[], archive_endpoints=[]) as client:
        await client.query(("System", "Events"), block=1)
        start = time.perf_counter()
        for first in range(10, 10 + PEER_BLOCKS, at_once):
            await asyncio.gather(*(client.query(("System", "Events"), block=first + i) for i in range(at_once)))
        return (time.perf_counter() - start) / PEER_BLOCKS


def memory_mib(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metadata", help="the runtime's metadata, in SCALE")
    parser.add_argument("--blocks", type=int, default=7200)
    parser.add_argument("--delay-ms", default="50")
    parser.add_argument("--noise", default="300", help="other subnets' events in each block")
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    options = parser.parse_args()
    build = options.build.resolve()

    with tempfile.TemporaryDirectory() as work:
        os.environ["BITTENSOR_RUNTIME_CACHE_DIR"] = work
        serve = [str(build / "examples/serve"), options.metadata, "--port=0", "--tempo=360", f"--keys={work}"]
        serve += [f"--past={options.blocks}", f"--delay-ms={options.delay_ms}", f"--noise={options.noise}"]

        def regnal(*arguments: str) -> str:
            return subprocess.run([build / "regnal", *arguments], cwd=work, capture_output=True, text=True).stdout

        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as chain:
            assert chain.stdout
            url = chain.stdout.readline().strip()
            regnal("init", "--netuid=34", f"--network={url}", "--hotkey=./alice", "--start-block=1")
            start = time.perf_counter()
            with subprocess.Popen([build / "regnal", "run", "--log-level=off"], cwd=work) as node:
                while (
                    node.poll() is None
                    and json.loads(regnal("status", "--json") or "{}").get("block", 0) < options.blocks
                ):
                    time.sleep(0.2)
                seconds = time.perf_counter() - start
                time.sleep(30)
                idle, peak = memory_mib(node.pid, "VmRSS"), memory_mib(node.pid, "VmHWM")
                node.terminate()
            print(f"{options.blocks} blocks in {seconds:.1f} s; at most {peak:.0f} MiB, and {idle:.0f} MiB when idle")
            for at_once in [1, 64]:
                theirs = asyncio.run(follow(url, at_once)) * options.blocks
                print(f"The SDK, {at_once} at once: {theirs:.0f} s, which is {theirs / seconds:.1f}x")
            chain.terminate()


if __name__ == "__main__":
    main()
