"""Does one thing to the simulated chain with the Bittensor SDK, and prints the result as JSON."""

import asyncio
import json
import os
import sys
from pathlib import Path

import bittensor
import bittensor_core as core

NETUID = 34
RUNTIME = core.Runtime((Path(os.environ["REGNAL_SHARED"]) / "vectors/chain/metadata.scale").read_bytes(), 461, 1)


async def commit(client, uri, text):
    info = {"fields": [{f"Raw{len(text)}": "0x" + text.encode().hex()}]}
    call = bittensor.calls.Commitments.set_commitment(NETUID, info)
    keypair = core.Keypair.create_from_uri(uri)
    result = await client.submit_call(call, keypair, wait_for_inclusion=False, wait_for_finalization=False)
    assert result.success, result


async def weights(client, uid):
    return await client.query(("SubtensorModule", "Weights"), [NETUID, int(uid)])


async def decode(_, extrinsic):
    decoded = RUNTIME.decode_extrinsic(bytes.fromhex(extrinsic))
    arguments = {argument["name"]: argument["value"] for argument in decoded["call"]["call_args"]}
    return {"signer": decoded["address"], "call": decoded["call"]["call_function"], **arguments}


async def open_commit(client, epoch, signature):
    commits = await client.query(("SubtensorModule", "TimelockedWeightCommits"), [NETUID, int(epoch)])
    _, _, ciphertext, reveal_round = commits[0]
    envelope = bytes(RUNTIME.encode("(Vec<u8>, u64)", [ciphertext, reveal_round]))
    plaintext = bytes(core.decrypt_with_signature(envelope, signature))
    hotkey, uids, values, version_key = RUNTIME.decode("(Vec<u8>, Vec<u16>, Vec<u16>, u64)", plaintext)
    address = core.ss58_encode(bytes.fromhex(hotkey.removeprefix("0x")), 42)
    return {"hotkey": address, "uids": uids, "values": values, "version_key": version_key}


async def main(url, action, *arguments):
    actions = {"commit": commit, "weights": weights, "decode": decode, "open": open_commit}
    # Left to itself, the client would fall back to mainnet.
    async with bittensor.Client(url, fallback_endpoints=[], archive_endpoints=[]) as client:
        print(json.dumps(await actions[action](client, *arguments)))


asyncio.run(main(*sys.argv[1:]))
