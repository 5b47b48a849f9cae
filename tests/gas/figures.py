"""Measures the gas table: receipts' `gasUsed` on anvil. docs/gas.md describes each scenario."""

import random
from functools import partial

from eth_utils.crypto import keccak

from tests.gas.stage import LARGE_FLEET, RING_SIZE, UNITS, Stage, deliveries
from tests.harness import AnvilChain, Puppet
from tidegate.chain.enums import Outcome

LONG_UNITS = 8192


def measure():
    figures = {}
    for scenario in (requests, token_requests, batch_job, fleet, channels):
        with AnvilChain() as chain:
            figures |= scenario(chain)
    return figures


def share(gas, count):
    return -(-gas // count)


def requests(chain):
    stage = Stage(chain)
    stage.age_window()
    node = stage.node("provider", slots=32)
    stage.serve(node, 1)
    figures = {"submit_fresh": lone_request(stage, node)[0]}
    stage.fill_ring(node, 32)

    figures["submit"], figures["claim"], figures["deliver"] = lone_request(stage, node)
    figures["round_trip"] = figures["submit"] + figures["claim"] + figures["deliver"]
    figures["serve_batched"] = share(sum(stage.serve(node, 32)), 32)
    figures["deliver_and_claim"] = deliver_and_claim(stage, node)
    figures |= inline(stage, node)
    provider = stage.account("provider")
    stage.send(stage.queue.withdraw(provider, stage.read(stage.queue.balance_of(provider))), provider)
    figures["round_trip_emptied"] = sum(lone_request(stage, node))
    fee = stage.read(stage.queue.quote(LONG_UNITS))
    figures["submit_long"] = stage.pay(stage.queue.submit(keccak(b"long"), LONG_UNITS, fee), fee, stage.client).gas_used

    stage.pay(stage.queue.deposit(stage.client, 100 * stage.fee), 100 * stage.fee, stage.client)
    figures["submit_prepaid"] = stage.request(prepaid=True).gas_used
    stage.skip(60)
    figures["submit_rollover"] = stage.request().gas_used
    for _ in range(RING_SIZE):
        receipt = stage.request()
    return figures | {"submit_backlog": receipt.gas_used}


def lone_request(stage, node):
    submitted, claimed = stage.request(), stage.take(node, 1)
    return submitted.gas_used, claimed.gas_used, stage.answer(node, claimed).gas_used


def deliver_and_claim(stage, node):
    lease, keeper = node
    stage.request()
    stage.request()
    both = stage.send(stage.queue.deliver_and_claim(lease, deliveries(stage.take(node, 1)), 1, 1), keeper)
    stage.answer(node, both)
    return both.gas_used


def inline(stage, node):
    """A 32-byte prompt and a 32-byte answer, both published."""
    lease, keeper = node

    def round_trip(callback_gas, send):
        fee = stage.read(stage.queue.quote_inline(UNITS, callback_gas))
        submitted = send(stage.queue.submit_inline(b"q" * 32, UNITS, callback_gas, fee).paying(fee))
        claimed = stage.take(node, 1)
        call = stage.queue.deliver_inline(lease, claimed.value[0].id, Outcome.DELIVERED, b"a" * 32)
        delivered = stage.send(call, keeper)
        assert not delivered.named("CallbackFailed")
        return submitted.gas_used, submitted.gas_used + claimed.gas_used + delivered.gas_used

    def from_contract(call):
        return stage.send(consumer.contract.act(call.to, call.data).paying(call.value), stage.client)

    consumer = Puppet(stage.chain)
    submit, whole = round_trip(0, lambda call: stage.send(call, stage.client))
    # The first callback writes the consumer's own storage for the first time.
    round_trip(200_000, from_contract)
    _, with_callback = round_trip(200_000, from_contract)
    return {"submit_inline": submit, "round_trip_inline": whole, "round_trip_callback": with_callback}


def token_requests(chain):
    stage = Stage(chain, token="TestToken")
    node = stage.node("provider", slots=32)
    stage.fill_ring(node, 32)
    steps = lone_request(stage, node)
    stage.pay(stage.queue.deposit(stage.client, 100 * stage.fee), 100 * stage.fee, stage.client)
    return {"submit_erc20": steps[0], "submit_erc20_prepaid": stage.request().gas_used, "round_trip_erc20": sum(steps)}


def batch_job(chain):
    """Each lease holds one chunk at a time."""
    stage = Stage(chain)
    nodes = [stage.node(f"provider {number}") for number in range(4)]
    inputs, chunk_size = 1000, 64

    def served(chunk):
        return min(chunk_size, inputs - chunk % 2**40 * chunk_size)

    def together(node, held):
        lease, keeper = node
        return [stage.send(stage.queue.deliver_and_claim(lease, deliveries(held, served), 1, 1), keeper)]

    def apart(node, held):
        return [stage.answer(node, held, served), stage.take(node, 1)]

    def whole_life(next_chunk):
        fee = stage.read(stage.queue.quote_job(inputs, UNITS))
        submitted = stage.pay(stage.queue.submit_job(keccak(b"root"), inputs, UNITS, 86400, fee), fee, stage.client)
        turns = {node: [stage.take(node, 1)] for node in nodes}
        for node in nodes * 3:
            turns[node] += next_chunk(node, turns[node][-1])
        for node in nodes:
            turns[node].append(stage.answer(node, turns[node][-1], served))
        assert stage.read(stage.queue.get_job(submitted.value)).served == inputs
        return share(submitted.gas_used + sum(turn.gas_used for node in nodes for turn in turns[node]), inputs)

    whole_life(together)
    return {"batch_input": whole_life(together), "batch_input_apart": whole_life(apart)}


def fleet(chain):
    """256 one-node offers at shuffled prices, each from its own provider, in a pool with a full window.

    The default budget pays for a few nodes, so the rest of the rent comes from what the fast lane has earned.
    """
    stage = Stage(chain, scaling=LARGE_FLEET["scaling"])
    earnings = stage.amount("$100000")
    stage.pay(stage.allocator.pay_for_service([0], [earnings]), earnings, stage.client)
    stage.age_window()
    cents = random.Random(0).sample(range(100, 1000), 256)
    for number, price in enumerate(cents):
        stage.offer(stage.account(f"provider {number}"), price=f"${price / 100}")

    def grow_to(count):
        stage.want_nodes(count)
        leases = stage.settle_fleet()
        stage.attest(leases)
        return leases

    def earn_fees():
        """A pool in use always has fees waiting in its queue."""
        stage.submit()
        stage.deliver(leases[0], stage.claim(leases[0]))

    def tick():
        stage.pass_minutes(1)
        earn_fees()

    def opening(count, fetches_fees=False):
        stage.want_nodes(len(stage.open_leases()) + count)
        tick()
        receipt = stage.rebalance()
        opened = [event["lease"] for event in receipt.named("LeaseOpened")]
        assert (len(opened), bool(receipt.named("FeesCollected"))) == (count, fetches_fees)
        stage.attest(opened)
        return share(receipt.gas_used, count)

    def attesting(fetches_fees=False):
        tick()
        receipt = stage.attest(leases[:64])
        assert (receipt.named("LeaseDraining"), bool(receipt.named("FeesCollected"))) == ([], fetches_fees)
        return share(receipt.gas_used, 64)

    def by_source_of_rent(key, measure):
        """From fees in hand, from a budget that covers it all, and from fees that are still in the queue."""
        with chain.isolated():
            stage.configure("budget", **LARGE_FLEET["budget"])
            budgeted = measure()
        with chain.isolated():
            purse = stage.read(stage.allocator.treasury())[0]
            stage.send(stage.allocator.withdraw_treasury(stage.admin, purse.deposit + purse.fees - 1), stage.admin)
            stage.fund("$1")
            stage.send(stage.queue.close_job(stage.submit_job(100_000, 100_000)), stage.client)
            fetching = measure(fetches_fees=True)
        return {f"{key}_budgeted": budgeted, f"{key}_fetching": fetching, key: measure()}

    def closing(count):
        stage.want_nodes(len(stage.open_leases()) - count)
        tick()
        drained = stage.rebalance()
        stage.skip(stage.settings.pools[0].leasing.drain_seconds)
        draining = [event["lease"] for event in drained.named("LeaseDraining")]
        released = stage.send(stage.allocator.release(draining), stage.stranger)
        assert released.value == count
        return share(drained.gas_used + released.gas_used, count)

    def run_a_while():
        """Returns the gas of the `rebalance` that has to look at every lease."""
        earn_fees()
        stage.pass_minutes(20, stage.open_leases())
        earn_fees()
        return stage.rebalance().gas_used

    leases = grow_to(128)
    run_a_while()
    figures = by_source_of_rent("lease_open", partial(opening, 8))
    figures["lease_open_single"] = opening(1)

    # Providers that have been paid before, in a pool that has shrunk before.
    grow_to(256)
    leases = sorted(stage.open_leases())
    run_a_while()
    stage.send(stage.allocator.collect_rent(leases), stage.stranger)
    closing(8)
    grow_to(256)
    figures["rebalance_sweep"] = run_a_while()
    tick()
    figures["rebalance_idle"] = stage.rebalance().gas_used
    with chain.isolated():
        for provider in map(stage.provider_of, stage.open_leases()[-8:]):
            stage.send(stage.allocator.withdraw(provider, stage.read(stage.allocator.balance_of(provider))), provider)
        figures["lease_close_emptied"] = closing(8)
    figures["lease_close"] = closing(8)
    figures["lease_close_single"] = closing(1)
    figures["attest_single"] = stage.attest(leases[64:65]).gas_used
    return figures | by_source_of_rent("attest", attesting)


def channels(chain):
    """50 keys whose requests were served by 4 leases."""
    stage = Stage(chain)
    leases = [stage.node(f"provider {number}")[0] for number in range(4)]
    deposit, bill = stage.amount("$10"), stage.amount("$0.12")
    call = stage.channels.open(stage.client, stage.gateway, keccak(b"secret"), 86400, deposit)
    keys = [stage.pay(call, deposit, stage.client).value for _ in range(50)]
    payouts = [(stage.allocator.address, leases, [bill * 50 // 4] * 4)]
    for number in (1, 2):
        settled = stage.send(stage.channels.settle([(key, number * bill) for key in keys], payouts), stage.gateway)
        assert settled.value == 50 * bill
    return {"settle_channel": share(settled.gas_used, 50)}
