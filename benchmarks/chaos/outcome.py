"""Checks a finished run from the chain, the gateway's store and the process table."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from benchmarks.chaos.traffic import Traffic
from tidegate.chain.abi import Contract, Event
from tidegate.chain.enums import Outcome
from tidegate.chain.signer import KeySigner
from tidegate.chain.tickets import chunk_indices, job_of
from tidegate.demo.history import History
from tidegate.devnet.stack import Stack
from tidegate.payloads.remote import PayloadClient, PayloadError
from tidegate.web.tokens import TokenIssuer


async def judge(stack: Stack, traffic: Traffic, channel: int, token: Path) -> dict[str, Any]:
    chain, pool = stack.chain, stack.pool
    history = History(chain, stack.deployment)
    await history.update()
    events = await chain.events(pool.queue, [], 0, (await chain.block()).number)
    unreadable = await _count_unreadable_answers(stack, events)

    endings = Counter(event["id"] for event in events if event.name == "Ended")
    paid_twice = sum(count - 1 for count in (*_submissions_by_text(stack, events).values(), *endings.values()))
    # Every fast-lane request is the same size, so what was charged can be counted in requests.
    price = (await chain.read(pool.queue.get_terms()))[0].interactive_price
    each = -(-traffic.fast_units // max(traffic.fast_answered, 1) * price // 1000) or 1
    charged = round((await chain.read(stack.deployment.channels.get_channel(channel)))[0].spent / each)

    requests = max(history.submitted, traffic.intended) + traffic.fast_sent
    return {
        "requests": requests,
        "delivered_share": round((history.delivered - unreadable + traffic.fast_answered) / requests, 4),
        "lost_requests": history.submitted - history.delivered - history.refunded + unreadable,
        "double_charges": paid_twice + max(0, charged - traffic.fast_answered - traffic.fast_cut_off),
        "uncharged_answers": max(0, traffic.fast_answered - charged),
        "leaked_nodes": sum(str(token) in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])),
        "unaccounted_wei": await _unaccounted(stack, channel),
        "on_chain": {
            "interactive": sum(event.name == "Submitted" for event in events),
            "batch_inputs": sum(event["inputs"] for event in events if event.name == "JobSubmitted"),
            "refunded": history.refunded,
            "refunded_tickets_by_cause": Counter(
                Outcome(e["outcome"]).name.lower() for e in events if e.name == "Ended" and e["outcome"]
            ),
            "retried": history.retried,
            "paid_but_unreadable": unreadable,
            "never_submitted": max(0, traffic.intended - history.submitted),
            "leases": len(history.leases),
        },
        "fast_lane": {
            "sent": traffic.fast_sent,
            "answered": traffic.fast_answered,
            "charged": charged,
            "attempts_cut_off": traffic.fast_cut_off,
        },
    }


def _submissions_by_text(stack: Stack, events: list[Event]) -> Counter[bytes]:
    """Each request's text is unique, while a client that tries again draws a new salt and so a new commitment."""
    query = "SELECT name, sealed FROM bundles JOIN items ON bundle = id WHERE position = 0"
    with closing(sqlite3.connect(stack.local.folder / "gateway.sqlite")) as database:
        texts = {name: sealed.split(b"\n")[1] for name, sealed in database.execute(query)}
    paid = (event for event in events if event.name in ("Submitted", "JobSubmitted"))
    return Counter(texts[event["input" if event.name == "Submitted" else "input_root"].hex()] for event in paid)


async def _count_unreadable_answers(stack: Stack, events: list[Event]) -> int:
    """Fetches every delivered answer as its payer, which also checks it against the chain."""
    signers = {signer.address: signer for signer in map(KeySigner, stack.local.keys.values())}
    requests = {event["id"]: event for event in events if event.name == "Submitted"}
    jobs = {event["job"]: event for event in events if event.name == "JobSubmitted"}
    published = {event["id"] for event in events if event.name == "AnswerPublished"}
    unreadable = 0
    async with aiohttp.ClientSession() as session:
        urls = stack.deployment.gateway_urls
        readers = {a: PayloadClient(session, urls, TokenIssuer(signer), stack.pool) for a, signer in signers.items()}
        for ended in events:
            if ended.name == "Ended" and ended["outcome"] == Outcome.DELIVERED and ended["id"] not in published:
                job = jobs.get(job_of(ended["id"]))
                indices = chunk_indices(ended["id"], job["chunk_size"], job["inputs"]) if job else range(1)
                try:
                    await readers[(job or requests[ended["id"]])["payer"]].fetch_answers(
                        ended["id"], ended["output"], indices
                    )
                except PayloadError:
                    unreadable += len(indices)
    return unreadable


async def _unaccounted(stack: Stack, channel: int) -> int:
    """With nothing open, each contract must hold exactly what its ledgers say."""
    chain, deployment, pool = stack.chain, stack.deployment, stack.pool
    accounts = [KeySigner(key).address for key in stack.local.keys.values()]
    purse, _ = await chain.read(pool.allocator.treasury())
    unswept = await chain.read(pool.queue.unswept_fees())
    deposit, _ = await chain.read(deployment.channels.get_channel(channel))
    providers = [await chain.read(deployment.registry.get_provider(account)) for account in accounts]
    held: Mapping[Contract, int] = {
        pool.queue: unswept,
        pool.allocator: purse.deposit + purse.fees - unswept,
        deployment.channels: deposit.deposit - deposit.spent,
        deployment.registry: sum(provider.stake + provider.unbonding for provider in providers),
    }
    difference = 0
    for contract, amount in held.items():
        balances = await asyncio.gather(*(chain.read(contract.balance_of(account)) for account in accounts))
        difference += abs(await chain.balance(contract.address) - amount - sum(balances))
    return difference
