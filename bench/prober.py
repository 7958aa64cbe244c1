"""Signed requests a second, beside an asyncio client on the Bittensor SDK. Run it with the SDK's Python and aiohttp.

Both send the same bodies over the same number of connections to one nginx, and sign each as it goes.
"""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import aiohttp
import bittensor_core
from bittensor import http_auth

PATH = "/v1/s1/decide"
MINERS, LANES, REQUESTS = 64, 16, 864
# About the size of a probe's request, and of its reply.
BODY, REPLY = b"x" * 6000, "x" * 2500


async def flood(port: int) -> float:
    keypair = bittensor_core.Keypair.create_from_uri("//Alice")
    waiting, replies = iter(range(MINERS * REQUESTS)), []

    async def lane(session: aiohttp.ClientSession) -> None:
        for _ in waiting:
            headers = http_auth.sign(keypair, method="POST", path=PATH, body=BODY, receiver_ss58=keypair.ss58_address)
            async with session.post(f"http://127.0.0.1:{port}{PATH}", data=BODY, headers=headers) as response:
                replies.append((await response.read(), response.headers))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        start = time.perf_counter()
        await asyncio.gather(*(lane(session) for _ in range(MINERS * LANES)))
        return len(replies) / (time.perf_counter() - start)


def ours(regnal: Path, port: int, threads: int) -> float:
    options = ["--flood", "--server", f"127.0.0.1:{port}", "--threads", str(threads), "--miners", str(MINERS)]
    lanes = f"inference.pools.s1-fast.lanes=[{LANES},{LANES}]"
    printed = subprocess.check_output([str(regnal), "bench", "probe", "--json", "--set", lanes, *options])
    return float(json.loads(printed)["requests_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regnal", type=Path, default=Path("target/release/regnal"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "nginx.conf").write_text(
            "daemon off; pid pid; error_log stderr; worker_rlimit_nofile 20000; events { worker_connections 20000; }"
            f"http {{ access_log off; keepalive_requests 100000; server {{ listen 127.0.0.1:{port} backlog=4096;"
            f'return 200 "{REPLY}"; }} }}'
        )
        with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf"]) as server:
            try:
                time.sleep(1)
                rounds = [
                    (asyncio.run(flood(port)), ours(options.regnal, port, 1), ours(options.regnal, port, 2))
                    for _ in range(options.rounds)
                ]
                for miners in ("64", "128", "256"):
                    subprocess.run(
                        [options.regnal, "bench", "probe", "--server", f"127.0.0.1:{port}", "--miners", miners],
                        check=True,
                    )
            finally:
                server.terminate()
    theirs, *own = map(statistics.median, zip(*rounds, strict=True))
    print(f"asyncio: {theirs:.0f} requests a second")
    for threads, rate in enumerate(own, 1):
        print(f"Regnal, with {threads} sending loops: {rate:.0f} ({rate / theirs:.1f}x)")


if __name__ == "__main__":
    main()
