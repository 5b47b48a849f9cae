"""The one way that tests drive the contracts.

    world = World(RevmChain())              # or: with AnvilChain() as chain
    lease = world.active_lease()
    request = world.submit()
    world.deliver(lease, world.claim(lease))
    with reverts("NotKeeper"):
        world.send(world.queue.claim(lease, 1, 0), world.client)

Set TIDEGATE_ARTIFACTS to a folder of artifact files, or call `use_bytecode`, to test other bytecode.
"""

from tests.harness.anvil import AnvilChain
from tests.harness.chain import START_TIME, Chain, Receipt, reverts
from tests.harness.compiler import compile_solidity, fixture_artifact, use_bytecode
from tests.harness.puppet import Mode, Puppet
from tests.harness.revm import RevmChain
from tests.harness.world import NO_LIMIT, World

__all__ = [
    "NO_LIMIT",
    "START_TIME",
    "AnvilChain",
    "Chain",
    "Mode",
    "Puppet",
    "Receipt",
    "RevmChain",
    "World",
    "compile_solidity",
    "fixture_artifact",
    "reverts",
    "use_bytecode",
]
