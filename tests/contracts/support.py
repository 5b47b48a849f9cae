"""Round numbers for the examples. A dollar is a million units, in the native coin as in the token."""

from tests.harness import NO_LIMIT, RevmChain, World

MINUTE, HOUR, DAY = 60, 3600, 86400
USD = 10**6

TERMS = {"base_price": "$0.005", "interactive_price": "$0.0005", "batch_price": "$0.00025"}
# What those make of 1,000 units, with a booking share of 5%.
BASE_FEE = 5000
FEE = 5500
BOOKING = 275
REFUND = FEE - BOOKING
INPUT_FEE = 250
STAKE = 20 * USD

PRICE = "$3.6"
"""An hourly price that makes a second's rent `SECOND`."""
SECOND = 1000


def deploy(chain=None, **settings):
    return World(chain or RevmChain(), coin_dollars=10**12, terms=TERMS, **settings)


def owed(world, contract, account=None):
    """What `account`, or else the provider, can withdraw from `contract`."""
    return world.read(contract.balance_of(account or world.provider))


def purse(world):
    return world.read(world.allocator.treasury())[0]


def best(world):
    return world.read(world.registry.best_offer(world.allocator.address, (NO_LIMIT, 0, NO_LIMIT, 0))).offer


def update(world, offer, **listing):
    return world.send(world.registry.update_offer(offer, world.listing(**listing)), world.provider)


def backlog(world):
    return world.read(world.queue.backlog())


def chunk(job, index):
    return job << 40 | index


def is_chunk(ticket):
    return ticket >> 40 != 0


def submit_many(world, count):
    return [world.submit() for _ in range(count)]


def submit_inline(world, puppet=None, callback_gas=0, prompt=b"Why?"):
    """Returns the id of a request for 1,000 units, made by `puppet` or else the client."""
    fee = world.read(world.queue.quote_inline(1000, callback_gas))
    call = world.queue.submit_inline(prompt, 1000, callback_gas, fee)
    return puppet.act(call.paying(fee)) if puppet else world.pay(call, fee, world.client).value


def keep_alive(world, seconds):
    """Lets time pass while every lease is attested, and no one rebalances."""
    end = world.now + seconds
    while world.now < end:
        world.skip(min(500, end - world.now))
        world.attest(world.open_leases())


def lapse(world, tickets):
    """Lets the claims on `tickets` run out, then makes the leases fit to claim again."""
    keep_alive(world, max(world.ticket(ticket)[1].expiry for ticket in tickets) + 1 - world.now)
    receipt = world.expire(tickets)
    keep_alive(world, 1)
    return receipt


def shrink_to(world, nodes):
    world.configure("scaling", min_nodes=nodes)
    return world.rebalance()


def release(world, leases, sender=None):
    return world.send(world.allocator.release(leases), sender or world.stranger)


def decide(world, nodes=0):
    """The policy's decision if the fleet were `nodes` standard nodes."""
    return world.read(world.scaler.decide((8 * nodes, 8 if nodes else 0)))[0]
