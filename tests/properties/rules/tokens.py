"""A currency that misbehaves."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.harness import NO_LIMIT
from tests.harness.world import INPUT
from tests.properties.rules.base import Steps, dice
from tidegate.chain.abi import ZERO_ADDRESS

RETURNS_TRUE, RETURNS_NOTHING, RETURNS_FALSE = range(3)
with_token = precondition(lambda self: self.world.token)


class Tokens(Steps):
    def payments(self):
        world = self.world
        return [
            world.queue.deposit(world.client, 5000),
            world.allocator.fund(5000),
            world.allocator.pay_for_service([1], [5000]),
            world.registry.stake(5000),
            world.channels.open(world.client, world.gateway, INPUT, 86400, 5000),
        ]

    @with_token
    @rule(dice=dice, listed=st.booleans())
    def token_blacklists_someone(self, dice, listed):
        account = dice.choice([self.rig.people[1], self.rig.providers[1]])
        self.rig.set_token("set_blacklisted", account, listed)
        (self.rig.blacklisted.add if listed else self.rig.blacklisted.discard)(account)

    @with_token
    @rule(bps=st.sampled_from([2, 10_000]))
    def token_takes_a_fee(self, bps):
        self.rig.set_token("set_fee", bps)
        for call in self.payments():
            self.send(call, self.world.stranger, {"TokenTakesFee": True}, invariant=1)
        self.rig.set_token("set_fee", 0)

    @with_token
    @rule(afterwards=st.sampled_from([RETURNS_TRUE, RETURNS_NOTHING]))
    def token_fails_quietly(self, afterwards):
        self.rig.set_token("set_reply", RETURNS_FALSE)
        withdrawals = [vault.withdraw(self.world.client, 0) for vault in self.rig.vaults]
        for call in self.payments() + withdrawals:
            self.send(call, self.world.stranger, {"SafeERC20FailedOperation": True}, invariant=1)
        self.rig.set_token("set_reply", afterwards)

    @with_token
    @rule(dice=dice)
    def token_calls_back_during_a_transfer(self, dice):
        """The transaction may revert. If it does not, the books must still be right."""
        world, client = self.world, self.world.client
        collect = world.allocator.collect_fees()
        outer = [
            collect,
            world.queue.withdraw(client, self.queue.credit[client]),
            world.queue.submit(INPUT, 1, NO_LIMIT),
            *self.payments(),
        ]
        for call in outer:
            inner = dice.choice([collect, self.rig.rebalance, world.allocator.release(self.any_leases(dice))])
            self.rig.set_token("set_hook", inner.to, inner.data)
            self.model.seen["token re-entered"] += bool(self.send(call, client, may_fail=True))
        self.rig.set_token("set_hook", ZERO_ADDRESS, b"")
