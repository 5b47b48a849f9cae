"""The backtest's gas figures against receipts on anvil, for a pool in use."""

import pytest
from eth_utils.crypto import keccak

from tests.harness import AnvilChain, World
from tidegate.backtest.gas import GAS
from tidegate.chain.enums import Outcome


def receipts(world):
    gas = {}
    world.offer(capacity=16, slots=32)

    def resize(nodes):
        world.configure("scaling", min_nodes=nodes)
        return world.rebalance()

    def exchange(claimed, most, served=1):
        deliveries = [(grant.id, Outcome.DELIVERED, served, keccak(b"output")) for grant in claimed]
        return world.send(world.queue.deliver_and_claim(1, deliveries, most, most), world.provider)

    def attest(count):
        world.skip(60)
        return world.attest(range(1, count + 1)).gas_used

    def report():
        world.skip(30)
        return world.report_demand(1).gas_used

    resize(1)
    gas["report"] = sum([report() for _ in range(6)][2:]) / 4
    one, five = resize(2).gas_used, resize(7).gas_used
    gas["open"] = (five - one) / 4
    gas["rebalance"] = one - gas["open"]
    attest(7)
    one, seven = attest(1), attest(7)
    gas["attest_lease"] = (seven - one) / 6
    gas["attest"] = one - gas["attest_lease"]

    fee = world.read(world.queue.quote(1000))
    for _ in range(12):
        gas["submit"] = world.pay(world.queue.submit(keccak(b"input"), 1000, fee), fee, world.client).gas_used
    one = exchange(exchange(exchange([], 1).value, 1).value, 1)
    four = exchange(exchange(one.value, 4).value, 4)
    gas["request"] = (four.gas_used - one.gas_used) / 3
    gas["exchange"] = one.gas_used - gas["request"]
    exchange(exchange(four.value, 1).value, 0)

    fee = world.read(world.queue.quote_job(640, 1000))
    for _ in range(2):
        job = world.queue.submit_job(keccak(b"root"), 640, 1000, 7 * 86400, fee)
        gas["job"] = world.pay(job, fee, world.client).gas_used
    gas["chunk"] = exchange(exchange([], 1).value, 1, served=64).gas_used - gas["exchange"]

    deposit = world.amount("$10")
    key = world.pay(
        world.channels.open(world.client, world.gateway, keccak(b"key"), 86400, deposit), deposit, world.client
    )
    for total in (1000, 2000):
        settle = world.channels.settle([(key.value, total)], [(world.allocator.address, [1], [1000])])
        gas["settle"] = world.send(settle, world.gateway).gas_used

    resize(5)
    for lease in (7, 6):
        gas["release"] = world.send(world.allocator.release([lease]), world.provider).gas_used
    return gas


def test_each_figure_is_near_a_real_receipt():
    with AnvilChain() as chain:
        assert receipts(World(chain)) == pytest.approx(GAS, rel=0.35)
