"""Who may call what. The functions come from the ABIs, so a new one fails here until it is placed."""

import pytest

from tests.contracts.support import DAY, deploy
from tests.harness import reverts
from tidegate.chain.abi import Reverted
from tidegate.chain.enums import Role

ROLES = {
    "registry": {
        "admin": "add_pool set_settings",
        "curator": "set_approval remove_offer",
        "monitor": "correct_latency slash",
    },
    "channels": {"gateway": "settle"},
    "scaler": {"admin": "set_scaling set_schedule"},
    "queue": {
        "admin": "set_terms set_intake set_serving",
        "guardian": "set_paused",
        "gateway": "report_demand",
    },
    "allocator": {
        "admin": "withdraw_treasury set_budget set_leasing",
        "guardian": "set_paused",
        "monitor": "attest",
    },
}
# Closed to every role. The value is the error.
PARTIES = {
    "registry": dict.fromkeys(["update_offer", "withdraw_offer", "take_node", "return_node"], "NotYourOffer"),
    "channels": {"give_notice": "NotOwner"},
    "scaler": {"archive": "NotQueue"},
    "queue": dict.fromkeys(["claim", "deliver", "deliver_and_claim", "deliver_inline"], "NotKeeper")
    | {"sweep_fees": "NotAllocator", "forget_keeper": "NotRegistry", "close_job": "JobNotClosable"},
    "allocator": {"decline": "NotKeeper"},
}
ANYONE = {
    "registry": "stake start_unbonding finish_unbonding set_keeper list_offer withdraw",
    "channels": "open top_up reclaim withdraw",
    "scaler": "",
    "queue": "deposit submit submit_inline submit_job expire withdraw multicall",
    "allocator": "rebalance release collect_rent collect_fees fund pay_for_service withdraw",
}
HOLDERS = ("admin", "guardian", "curator", "monitor", "gateway", "stranger")


def sample(parameter):
    """A value of the parameter's type. Numbers are 1, the id of whatever the test has set up."""
    kind = parameter["type"]
    if kind == "tuple":
        return [sample(member) for member in parameter["components"]]
    others = {"address": "0x" + "01" * 20, "bool": False, "string": "", "bytes": b"", "bytes32": bytes(32)}
    return [] if kind.endswith("]") else others.get(kind, 1)


def errors_by_holder(world, contract, function):
    contract = getattr(world, contract)
    call = getattr(contract, function)(*map(sample, contract.artifact.functions[function].item["inputs"]))
    errors = dict.fromkeys(HOLDERS)
    for holder in HOLDERS:
        try:
            world.read(call, getattr(world, holder))
        except Reverted as error:
            errors[holder] = error.name
    return errors


@pytest.mark.parametrize("contract", ROLES)
def test_every_function_that_changes_state_is_placed(world, contract):
    functions = getattr(world, contract).artifact.functions
    changing = [name for name, entry in functions.items() if entry.item["stateMutability"] not in ("view", "pure")]
    placed = " ".join([*ROLES[contract].values(), *PARTIES[contract], ANYONE[contract], "set_authority"])
    assert sorted(changing) == sorted(placed.split())


@pytest.mark.parametrize("contract", ROLES)
def test_a_privileged_function_is_open_to_its_role_alone(world, contract):
    for role, functions in (ROLES[contract] | {None: "set_authority"}).items():
        for function in functions.split():
            errors = errors_by_holder(world, contract, function)
            allowed = [holder for holder, error in errors.items() if error != "AccessManagedUnauthorized"]
            assert allowed == ([role] if role else []), function


@pytest.mark.parametrize("contract", PARTIES)
def test_no_role_can_act_for_a_provider_a_client_or_a_contract(world, contract):
    world.active_lease()
    world.submit_job(1)
    world.pay(world.channels.open(world.client, world.gateway, bytes(32), DAY, 1), 1, world.client)
    for function, error in PARTIES[contract].items():
        assert errors_by_holder(world, contract, function) == dict.fromkeys(HOLDERS, error), function


@pytest.mark.parametrize("contract", ANYONE)
def test_a_role_gives_no_advantage_in_an_open_function(world, contract):
    for function in ANYONE[contract].split():
        errors = set(errors_by_holder(world, contract, function).values())
        assert len(errors) == 1, function
        assert "AccessManagedUnauthorized" not in errors, function


def test_multicall_lends_no_ones_rights(world):
    with reverts("AccessManagedUnauthorized", caller=world.stranger):
        world.send(world.queue.multicall([world.queue.set_paused(True).data]), world.stranger)
    with reverts("NotAllocator"):
        world.send(world.queue.multicall([world.queue.sweep_fees().data]), world.stranger)


def test_the_deployer_keeps_no_role(world):
    deployer = world.account("deployer")
    assert not any(world.read(world.authority.has_role(role, deployer))[0] for role in Role)


def test_a_revoked_monitor_is_refused(world):
    world.send(world.authority.revoke_role(Role.MONITOR, world.monitor), world.admin)
    with reverts("AccessManagedUnauthorized", caller=world.monitor):
        world.attest()


class TestAdminDelay:
    @pytest.fixture
    def world(self):
        return deploy(roles={"admin_delay": DAY})

    def schedule(self, world, call):
        world.send(world.authority.schedule(call.to, call.data, 0), world.admin)

    def test_every_admin_function_must_be_announced(self, world):
        for contract, roles in ROLES.items():
            for function in roles.get("admin", "").split():
                assert errors_by_holder(world, contract, function)["admin"] == "AccessManagerNotScheduled", function

    def test_an_announced_change_runs_once_after_the_delay(self, world):
        call = world.allocator.set_budget((1, 2))
        self.schedule(world, call)
        world.skip(DAY - 1)
        with reverts("AccessManagerNotReady"):
            world.send(call, world.admin)
        world.skip(1)
        world.send(call, world.admin).check("BudgetSet", budget=(1, 2))
        with reverts("AccessManagerNotScheduled"):
            world.send(call, world.admin)

    def test_the_admin_cannot_get_round_it(self, world):
        selector = world.allocator.artifact.functions["withdraw_treasury"].selector
        for call in (
            world.authority.grant_role(Role.ADMIN, world.stranger, 0),
            world.authority.set_target_function_role(world.allocator.address, [selector], Role.GUARDIAN),
            world.authority.update_authority(world.allocator.address, world.registry.address),
            world.authority.execute(world.allocator.address, world.allocator.set_budget((1, 2)).data),
        ):
            with reverts("AccessManagerNotScheduled"):
                world.send(call, world.admin)

    @pytest.mark.parametrize(
        ("role", "contract", "function"),
        [
            ("monitor", "registry", "slash"),
            ("monitor", "allocator", "attest"),
            ("gateway", "channels", "settle"),
            ("gateway", "queue", "report_demand"),
            ("curator", "registry", "set_approval"),
        ],
    )
    def test_the_guardian_dismisses_at_once(self, world, role, contract, function):
        assert errors_by_holder(world, contract, function)[role] != "AccessManagedUnauthorized"
        world.send(world.authority.dismiss(Role[role.upper()], getattr(world, role)), world.guardian).one("RoleRevoked")
        assert errors_by_holder(world, contract, function)[role] == "AccessManagedUnauthorized"

    def test_no_one_else_does(self, world):
        errors = errors_by_holder(world, "authority", "dismiss")
        assert [holder for holder in HOLDERS if errors[holder] != "AccessManagerUnauthorizedAccount"] == ["guardian"]

    def test_the_guardian_grants_nothing_and_dismisses_no_admin_or_guardian(self, world):
        for role in Role:
            with reverts("AccessManagerUnauthorizedAccount"):
                world.send(world.authority.grant_role(role, world.stranger, 0), world.guardian)
        for role, holder in ((Role.ADMIN, world.admin), (Role.GUARDIAN, world.guardian)):
            with reverts("AccessManagerLockedRole"):
                world.send(world.authority.dismiss(role, holder), world.guardian)

    def test_the_guardian_pauses_at_once(self, world):
        world.send(world.queue.set_paused(True), world.guardian)
        with reverts("Paused"):
            world.submit()
