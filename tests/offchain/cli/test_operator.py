"""Settings, roles, the treasury and pausing."""

from pathlib import Path

from tests.offchain.backtest.support import exactly, scenario_for
from tests.offchain.cli.support import SAFE
from tidegate.backtest.comparison import Comparison
from tidegate.backtest.report import write_settings
from tidegate.settings import PoolSettings, Scaling

CHANGES = """
registry: {max_offers: 9}
pools:
  - model: m
    terms: {interactive_price: 1000 gwei}
    scaling: {min_nodes: 2}
    schedule: [{days: [sat, mon], start: "8:30", length: 2h, nodes: 1}]
"""


def test_settings_are_previewed_scheduled_and_then_applied(pool):
    before = pool.json("settings show")
    Path("new.yaml").write_text(CHANGES)
    preview = pool.json("settings preview new.yaml")
    assert [change["key"] for change in preview["changes"]] == [
        "max_offers",
        "interactive_price",
        "min_nodes",
        "shifts",
    ]
    effects = {effect["key"]: effect["new"] for effect in preview["effects"]}
    assert effects["fee_for_1000_units"] == before["pools"][0]["terms"]["base_price"] + 10**12
    assert effects["shortfall"] == 2

    assert "is no admin" in pool.refusal("stranger", "settings apply new.yaml --yes")
    assert "nothing was sent" in pool.refusal("admin", "settings apply new.yaml", "n")
    assert "m: scaling.min_nodes: 0 -> 2" in pool.run("admin", "settings apply new.yaml", "y")
    assert "Scheduled" in pool.run("admin", "settings apply new.yaml --yes")
    assert len(pool.json("admin pending")) == 4
    assert "nothing is ready before" in pool.refusal("admin", "admin execute --yes")
    assert pool.json("settings show") == before

    pool.skip(3600)
    assert "Done" in pool.run("admin", "settings apply new.yaml --yes")
    before["registry"]["max_offers"] = 9
    before["pools"][0]["terms"]["interactive_price"] = 10**12
    before["pools"][0]["scaling"]["min_nodes"] = 2
    before["pools"][0]["schedule"] = [[0b100001, 510, 120, 1]]
    assert (pool.json("settings show"), pool.json("admin pending")) == (before, [])
    Path("live.yaml").write_text(pool.run(None, "settings show"))
    assert pool.run(None, "settings preview live.yaml") == "Nothing to change.\n"
    Path("roles.yaml").write_text(f"{{roles: {{monitors: [{SAFE}]}}, pools: [{{model: m}}]}}")
    assert "left as deployed: roles. `tidegate role`" in pool.run("admin", "settings apply roles.yaml")


def test_a_setting_that_must_fail_is_refused_before_the_delay(pool):
    for text, expected in {
        "model: m, scaling: {min_nodes: 17}": "min_nodes is 17, but must be from 0 to 16",
        "model: m, scaling: {min_nods: 1}": "scaling.min_nods: unknown key",
        "model: m, window: {bucket_count: 5}": "window.bucket_count is fixed at 20",
        "model: m, intake: {request_lifetime: 10m}": "must be longer than leasing.start_seconds",
        "model: other": "--add-pools",
    }.items():
        Path("new.yaml").write_text(f"pools: [{{{text}}}]")
        assert expected in pool.refusal("admin", "settings apply new.yaml --yes")


def test_a_change_is_checked_against_live_settings_and_not_the_defaults(terminal):
    Path("tidegate.yaml").write_text("pools: [{model: m, intake: {request_lifetime: 2h}}]")
    terminal.run("admin", "deploy")
    Path("new.yaml").write_text("pools: [{model: m, leasing: {start_seconds: 1h}}]")
    assert "leasing.start_seconds: 20m -> 1h" in terminal.run(None, "settings preview new.yaml")


def test_a_tuned_file_leaves_prices_alone(pool):
    tuned = PoolSettings(model="m", scaling=Scaling(headroom_bps=500))
    write_settings(Path("tuned.yaml"), None, Comparison(scenario_for(exactly([0], 60)), None, tuned, {}, {}))
    assert [change["key"] for change in pool.json("settings preview tuned.yaml")["changes"]] == ["headroom_bps"]


def test_roles_and_the_treasury_wait_out_the_delay_and_can_be_cancelled(pool):
    admin, friend = pool.address("admin"), pool.address("friend")
    pool.run("friend", "treasury fund '1 ether' --yes")
    assert "has only 1 ETH" in pool.refusal("admin", "treasury withdraw '2 ether' --yes")
    assert "could leave no admin" in pool.refusal("admin", f"role revoke admin {admin} --yes")
    assert "0x and 40 hex digits" in pool.refusal("admin", "role grant monitor 0x12 --yes")
    for line in (
        f"role grant admin {SAFE}",
        f"role grant monitor {friend}",
        f"role revoke guardian {admin}",
        f"treasury withdraw '0.25 ether' --to {SAFE}",
    ):
        pool.run("admin", f"{line} --yes")
    (mistake,) = [found["id"] for found in pool.json("admin pending") if friend in found["call"]]
    pool.run("admin", f"admin cancel {mistake}")
    pool.skip(3600)
    pool.run("admin", "admin execute", "y")

    roles = {(row["role"], row["address"]): row["delay"] for row in pool.json("role list")}
    others = {(role, admin): 0 for role in ("gateway", "curator", "monitor")}
    assert roles == {("admin", admin): 3600, ("admin", SAFE): 3600} | others
    assert pool.json("treasury show")["deposit"] == 75 * 10**16
    assert pool.json(f"balance --address {SAFE}")["wallet"] == 25 * 10**16


def test_a_guardian_revokes_at_once_and_an_admin_after_its_delay(terminal):
    admin, guardian = terminal.address("admin"), terminal.address("guardian")
    roles = f"{{admin_delay: 1h, guardians: [{guardian}, {SAFE}]}}"
    Path("tidegate.yaml").write_text(f"{{roles: {roles}, pools: [{{model: m}}]}}")
    terminal.run("admin", "deploy")

    assert "Done." in terminal.run("guardian", f"role revoke monitor {admin} --yes")
    terminal.send_as(SAFE, terminal.json(f"role revoke gateway {admin} --safe {SAFE}"))
    assert "Scheduled" in terminal.run("admin", f"role revoke curator {admin} --yes")
    for line in (f"revoke admin {admin}", f"revoke guardian {SAFE}", f"grant monitor {guardian}"):
        assert "is no admin" in terminal.refusal("guardian", f"role {line} --yes")
    assert [row["role"] for row in terminal.json("role list") if row["address"] == admin] == ["admin", "curator"]


def test_a_safe_gets_calldata_and_a_pause_is_immediate(terminal):
    Path("tidegate.yaml").write_text(f"{{roles: {{admin: {SAFE}}}, pools: [{{model: m}}]}}")
    assert "the deployer keeps no role" in terminal.run("deployer", "deploy")
    assert "is no guardian" in terminal.refusal("deployer", "pause")
    pool = terminal.deployment.pool()

    terminal.send_as(SAFE, terminal.json(f"pause --safe {SAFE}"))
    assert "the pool is paused" in terminal.refusal("client", "submit Hi --public --yes")
    terminal.send_as(SAFE, terminal.json(f"resume --only requests --safe {SAFE}"))
    assert terminal.run("client", "submit Hi --public --yes") == "1\n"
    assert terminal.read(pool.allocator.get_settings()).paused

    Path("new.yaml").write_text("pools: [{model: m, budget: {per_day: 1 ether}}]")
    terminal.send_as(SAFE, terminal.json(f"settings apply new.yaml --safe {SAFE}"))
    terminal.skip(86400)
    terminal.send_as(SAFE, terminal.json(f"admin execute --safe {SAFE}"))
    assert terminal.json("treasury show")["budget_per_day"] == 10**18
