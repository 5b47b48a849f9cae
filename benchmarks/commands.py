"""Times the commands and the client's calls on a small and a large deployment: `make bench-commands`.

Writes benchmarks/commands.json.

Commands run in this process, on an anvil that mines at once, so the figures leave out Python's start and the wait for
blocks. The count of RPC requests says what a remote endpoint would add.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.offchain.cli.support import terminal_on_anvil
from tidegate.chain.endpoints import Endpoint
from tidegate.client import Client
from tidegate.devnet.processes import free_ports, running

SIZES = {
    "small": {"pools": 1, "offers": 2, "leases": 1, "waiting": 1},
    "large": {"pools": 8, "offers": 1000, "leases": 256, "waiting": 1000},
}
COMMANDS = """
status --model m0
join --model m0
offer list --model m0
provider show
rent show
treasury show --model m0
role list
settings show
settings preview change.yaml
settings apply change.yaml --yes
admin pending
admin execute --yes
role grant monitor {friend} --yes
treasury fund $1 --model m0 --yes
treasury withdraw $1 --model m0 --yes
pause
resume
provider approve {friend}
provider set-keeper {friend}
offer add --price $9 --slots 8 --url https://keeper.example --model m0 --yes
offer update 1 --nodes 2 --yes
offer withdraw 1
stake add $1 --yes
stake unbond
stake withdraw
rent collect
quote Hi --model m0
deposit $1 --model m0 --yes
balance --model m0
submit Hi --model m0 --yes
withdraw --model m0
key create $1 --yes
key show 1
batch submit job.jsonl --model m0 --yes
batch status 1 --model m0
batch cancel 1 --model m0
batch results 1 --model m0
"""
AFTER_THE_DEADLINE = ("refund 1 --model m0", "result 1 --model m0", "rebalance --model m0")


async def populate(terminal, size):
    """One provider has two offers, and another has the rest."""
    deployment, local = terminal.deployment, terminal.local
    pool, registry, dollars = deployment.pools[0], deployment.registry, deployment.currency.parse
    user, other = await local.account("user"), await local.account("other")

    async def send_all(sender, calls):
        for start in range(0, len(calls), 50):
            await asyncio.gather(*(sender.send(call, spare_gas=1_000_000) for call in calls[start : start + 50]))

    await user.pay(deployment, pool.allocator.fund(dollars("$9000")), dollars("$9000"))
    await user.pay(deployment, pool.queue.deposit(user.address, dollars("$100")), dollars("$100"))
    for sender, numbers in ((user, range(2)), (other, range(2, size["offers"]))):
        await sender.pay(deployment, registry.stake(dollars("$30000")), dollars("$30000"))
        listings = [(dollars("$1") + 10**9 * (-n % 1000), 8, 1, 0, 0, "", "", "", "https://k.example") for n in numbers]
        await send_all(sender, [registry.list_offer(pool.allocator_address, listing) for listing in listings])
    while await user.simulate(pool.allocator.rebalance()):
        await user.send(pool.allocator.rebalance())
    await user.send(pool.allocator.attest(list(range(1, size["leases"] + 1)), []))
    await send_all(user, [pool.queue.submit(n.to_bytes(32), 100, dollars("$1")) for n in range(size["waiting"])])


def measure(size, folder):
    figures, requests, request = {}, [], Endpoint.request

    def counted(self, method, params):
        requests.append(method)
        return request(self, method, params)

    def timed(name, action):
        requests.clear()
        started = time.perf_counter()
        action()
        figures[name] = (time.perf_counter() - started, len(requests))

    (port,) = free_ports(1)
    scaling = f"scaling: {{min_nodes: {size['leases']}, max_nodes: 256}}, budget: {{cap: $9000}}"
    pools = ", ".join(f"{{model: m{n}, {scaling}, leasing: {{max_changes: 32}}}}" for n in range(size["pools"]))
    shared = "roles: {admin_delay: 1}\nregistry: {max_offers: 1024, open_listing: true, unbonding_seconds: 1}"
    Path("tidegate.yaml").write_text(f"{shared}\ngateway_urls: [http://127.0.0.1:{port}]\npools: [{pools}]")
    Path("change.yaml").write_text("pools: [{model: m0, scaling: {spare_nodes: 1}}]")
    Path("gateway.yaml").write_text(f"port: {port}")
    line = '{"custom_id": "%d", "url": "/v1/completions", "body": {"prompt": "Hi"}}\n'
    Path("job.jsonl").write_text("".join(line % number for number in range(size["waiting"])))

    with terminal_on_anvil(folder) as terminal, contextlib.ExitStack() as exits:
        Endpoint.request = counted
        exits.callback(setattr, Endpoint, "request", request)
        timed("deploy", lambda: terminal.run("user", "deploy"))
        terminal.wait(populate(terminal, size))
        keys, url = terminal.local.keys, terminal.local.url
        terminal.run("user", f"role grant gateway {terminal.address('gateway')} --yes")
        terminal.skip(2)
        terminal.run("user", "admin execute --yes")
        command = [sys.executable, "-m", "tidegate", "gateway", "--config", "gateway.yaml"]
        gateway = running(
            "gateway", command, folder, {"TIDEGATE_RPC_URL": url, "TIDEGATE_PRIVATE_KEY": keys["gateway"]}
        )
        terminal.wait(terminal.wait(gateway.__aenter__()).wait_for_port(port))
        exits.callback(lambda: terminal.wait(gateway.__aexit__(None, None, None)))

        def run(line, action=terminal.run):
            name = " ".join(word for word in line.split()[:2] if word.replace("-", "").isalpha() and word[0].islower())
            timed(name, lambda: action("user", line.format(friend=terminal.address("friend"))))
            terminal.skip(2)

        for line in COMMANDS.strip().splitlines():
            run(line)
        with Client("deployment.json", url, keys["user"], "m0") as client:
            calls = {"quote": [100], "deposit": [10**15], "balance": [], "submit": ["Hi"], "withdraw": []}
            calls |= {"submit_job": [["Hi"] * size["waiting"]], "job_status": [2], "job_labels": [2]}
            for name, arguments in (calls | {"cancel_job": [2], "job_results": [2], "refund": [[2]]}).items():
                timed(f"Client.{name}", lambda: getattr(client, name)(*arguments))  # noqa: B023
        terminal.skip(3600)
        for line in AFTER_THE_DEADLINE:
            run(line, terminal.refusal if line.startswith("result") else terminal.run)
    return figures


def start_up(*arguments):
    def once():
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    return min(once() for _ in range(5))


def main():
    figures = {
        "help_seconds": round(start_up("-m", "tidegate", "--help"), 2),
        "signing_imports_seconds": round(start_up("-c", "import tidegate.cli, tidegate.chain.sender"), 2),
    }
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            timings = sorted(measure(size, Path(folder)).items(), key=lambda timing: timing[1], reverse=True)
        figures[name] = {command: "{:.2f} s, {} requests".format(*timing) for command, timing in timings}
    print(text := json.dumps(figures | {"load_average": round(os.getloadavg()[0], 1)}, indent=2))
    Path(__file__).with_suffix(".json").write_text(text + "\n")


if __name__ == "__main__":
    main()
