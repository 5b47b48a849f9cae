"""Lays the measured figures out beside their targets and the peers'."""

import json
import re
from typing import NamedTuple

from rich.console import Console
from rich.markdown import Markdown

from tests.gas.figures import measure
from tests.harness.compiler import ROOT

SNAPSHOT = ROOT / "tests/gas/snapshot.json"
PAGE = ROOT / "docs/gas.md"
_TABLE = re.compile(r"^\| Key .*?\n(?!\|)", re.MULTILINE | re.DOTALL)


class Row(NamedTuple):
    what: str
    target: int | None = None
    peer: str = ""


ROWS = {
    "submit": Row("one paid, escrowed request", 40_000, "150,195 Infernet"),
    "submit_prepaid": Row("the same from a prepaid balance", 46_000),
    "submit_fresh": Row("`submit` into storage never used before", 58_000),
    "round_trip": Row("submit, claim and deliver, as three transactions", 155_000, "312,200 Boundless"),
    "serve_batched": Row("claim plus deliver, per request, 32 at a time", 21_000, "42,203 Olas, to deliver alone"),
    "batch_input": Row("a 1,000-input job over 4 leases, per input", 2_000, "205,973 Olas"),
    "lease_open": Row("per lease, 8 in one `rebalance`, among 256 offers", 95_000, "190,636 Oyster"),
    "lease_close": Row("drain plus release, per lease, 8 out of 256", 70_000, "140,073 Oyster"),
    "attest": Row("per lease, 64 at a time", 7_000),
    "settle_channel": Row("per channel, 50 at a time", 12_000, "128,348 Olas, per request"),
    "round_trip_emptied": Row("`round_trip` just after the provider has withdrawn all its balance", 155_000),
    "lease_close_emptied": Row("`lease_close` likewise", 70_000),
    "lease_open_budgeted": Row("`lease_open` with a budget that covers all the rent", 95_000),
    "attest_budgeted": Row("`attest` likewise", 7_000),
    "lease_open_fetching": Row("`lease_open` when the treasury runs short and fetches fees from the queue"),
    "attest_fetching": Row("`attest` likewise"),
    "claim": Row("one request"),
    "deliver": Row("one request", peer="116,712 Boundless"),
    "deliver_and_claim": Row("one of each in one transaction"),
    "submit_rollover": Row("the first `submit` of a time bucket"),
    "submit_long": Row("`submit` of more than 4,096 units"),
    "submit_backlog": Row("`submit` while the request 256 before it is still open"),
    "submit_erc20": Row("paid in a token, from the wallet"),
    "submit_erc20_prepaid": Row("paid in a token, from a prepaid balance"),
    "round_trip_erc20": Row("paid in a token, from the wallet"),
    "submit_inline": Row("with a published 32-byte prompt", peer="196,499 Infernet"),
    "round_trip_inline": Row("with a published 32-byte prompt and answer", peer="340,184 Infernet"),
    "round_trip_callback": Row("the same from a contract, with a callback"),
    "batch_input_apart": Row("`batch_input` with each claim and each delivery sent alone"),
    "lease_open_single": Row("a `rebalance` that opens one lease"),
    "lease_close_single": Row("drain plus release of one lease"),
    "attest_single": Row("one lease"),
    "rebalance_idle": Row("a `rebalance` that changes nothing, with 256 leases"),
    "rebalance_sweep": Row("the same when it reads every lease, about once a term"),
}


def table(figures):
    lines = ["| Key | What | Gas | Target | Best peer |", "| --- | --- | ---: | ---: | --- |"]
    for key, row in ROWS.items():
        target = f"{row.target:,}" if row.target else ""
        lines.append(f"| `{key}` | {row.what} | {figures[key]:,} | {target} | {row.peer} |")
    return "\n".join(lines) + "\n"


def files(figures):
    """What each file that holds the figures must say."""
    return {
        SNAPSHOT: json.dumps({key: figures[key] for key in ROWS}, indent=2) + "\n",
        PAGE: _TABLE.sub(table(figures), PAGE.read_text("utf-8"), count=1),
    }


def main():
    figures = measure()
    Console().print(Markdown(table(figures)))
    for path, text in files(figures).items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
