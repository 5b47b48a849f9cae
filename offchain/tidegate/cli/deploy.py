"""`tidegate deploy`. `ape run deploy` does the same with Ape's network and accounts."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tidegate.cli.output import ask_first, format_money, format_seconds, show_table
from tidegate.cli.running import run
from tidegate.cli.session import FILE, account_option, deployment_option, load_signer, rpc_option, yes_option
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.chain.deploy import Rollout
    from tidegate.chain.deployment import Deployment
    from tidegate.chain.signer import Signer
    from tidegate.settings import Settings

SETTINGS = Path("tidegate.yaml")


def deploy_options(command: Any) -> Any:
    options = [
        click.option("--settings", "file", type=FILE, help=f"[default: {SETTINGS}, or else a stand-in pool if local]"),
        deployment_option,
        click.option("--add-pools", is_flag=True, help="Add the settings' new models to the deployment."),
        click.option("--plan", "plan_only", is_flag=True, help="Show the plan and its cost, and stop."),
        yes_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@deploy_options
@rpc_option
@account_option
def deploy(rpc: str, account: str | None, **options: Any) -> None:
    """Deploy the contracts, and write the deployment file. Run it again to resume."""
    run(roll_out(rpc, lambda: load_signer(account), **options))


async def roll_out(
    rpc: str,
    signer: Callable[[], "Signer"],
    file: Path | None,
    deployment: Path,
    add_pools: bool,
    plan_only: bool,
    yes: bool,
) -> "Deployment | None":
    from tidegate.chain.deploy import Rollout
    from tidegate.chain.deployment import Deployment
    from tidegate.chain.profiles import profile_for
    from tidegate.chain.rpc import connect
    from tidegate.chain.sender import Sender

    existing = Deployment.load(deployment) if add_pools else None
    if not (existing or plan_only):
        Deployment.require_writable(deployment)
    journal = deployment.with_name(f"{deployment.name}.unfinished")
    async with connect(rpc, existing) as chain:
        settings = _read_settings(file, chain.is_local)
        chain.profile = existing.chain if existing else profile_for(chain.id, settings.chain)
        rollout = await Rollout.prepare(Sender(chain, signer()), settings, journal, existing)
        lacking = await _show_plan(rollout)
        if plan_only:
            return None
        if lacking:
            raise TidegateError(f"{rollout.sender.address} can't pay for this; send it at least {lacking}")
        if rollout.remaining and not (yes or chain.is_local):
            ask_first("Deploy?")
        result = await rollout.send(lambda call, receipt: click.echo(f"{call.label}: {receipt.hash}"), journal)
        if not existing:
            await rollout.check_hand_over()
    result.save(deployment)
    journal.unlink()
    then = "The new pools open once the admin has run `tidegate settings apply`." if existing else _powers(rollout)
    click.echo(f"Wrote {deployment}. {then}")
    return result


def _read_settings(file: Path | None, is_local: bool) -> "Settings":
    from tidegate.files import read_file
    from tidegate.settings import PoolSettings, Settings

    if file is None and not SETTINGS.exists():
        if not is_local:
            raise TidegateError(f"there is no {SETTINGS}; write one with `tidegate init`, or give --settings")
        return Settings(pools=[PoolSettings(model="stand-in")])
    settings = read_file(file or SETTINGS, Settings)
    if settings.solo is not None:
        from tidegate.solo import read_solo

        read_solo(file or SETTINGS)
    return settings


async def _show_plan(rollout: "Rollout") -> str | None:
    """Returns what the deployer lacks to pay for it, if anything."""
    from tidegate.chain.plan import planned_holders
    from tidegate.units import Currency

    chain, deployer, planned = rollout.sender.chain, rollout.sender.address, rollout.plan.deployment
    gas, rehearsed = await rollout.estimate()
    click.echo(f"On {chain.profile.name} (chain {chain.id}), paid in {planned.currency.symbol}, from {deployer}")
    click.echo(f"Pools: {', '.join(pool.model for pool in planned.pools)}")
    for role, holders in {} if rollout.is_addition else planned_holders(rollout.settings, deployer).items():
        for holder, delay in holders.items():
            kind = "a key" if await chain.request("eth_getCode", holder, "latest") == "0x" else "a contract"
            wait = f", with a delay of {format_seconds(delay)}" if delay else ""
            click.echo(f"{role.name.capitalize()}: {holder} ({'the deployer' if holder == deployer else kind}){wait}")
    if rollout.done:
        click.echo(f"Resuming: {rollout.done} of {len(rollout.plan.calls)} transactions are done.")
    rows = [
        {"transaction": call.label, "address": address, "gas": f"{units:,}"}
        for call, address, units in zip(rollout.remaining, rollout.addresses, gas, strict=True)
    ]
    show_table(rows, planned.currency)

    coin = planned.currency
    if coin.token:
        coin = (
            Currency() if chain.profile.coin == "ETH" else Currency(symbol=chain.profile.coin or "coin", dollars=None)
        )
    price = await rollout.gas_price()
    cost, balance = sum(gas) * price, await chain.balance(deployer)
    click.echo(f"Cost: {sum(gas):,} gas at {price / 1e9:g} gwei is {format_money(cost, coin)}, plus any L1 data fee.")
    if gas and not rehearsed:
        click.echo("This endpoint can't rehearse the plan, so that is rough, and the settings' ranges are unchecked.")
    return coin.format(cost - balance) if cost > balance else None


def _powers(rollout: "Rollout") -> str:
    from tidegate.chain.plan import planned_holders

    deployer = rollout.sender.address
    kept = [role.name.lower() for role, held in planned_holders(rollout.settings, deployer).items() if deployer in held]
    return f"Checked on chain: the deployer keeps {'these roles: ' + ', '.join(kept) if kept else 'no role'}."


COMMANDS = [deploy]
