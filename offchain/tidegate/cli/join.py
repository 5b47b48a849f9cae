"""`tidegate join`: what a pool asks of a GPU's owner, and what it would pay."""

import os

import click

from tidegate.cli.output import Money, Seconds, show_facts
from tidegate.cli.session import Session, address_option, json_option, model_option, with_session


@click.command()
@click.option("--price", help="What you would ask per node and hour.  [default: just under the price to beat]")
@click.option("--slots", type=click.IntRange(1, 1024), help="Of your node.  [default: the pool's standard]")
@click.option("--nodes", type=click.IntRange(1, 1024), default=1, show_default=True)
@address_option
@json_option
@model_option
@with_session
async def join(
    session: Session,
    price: str | None,
    slots: int | None,
    nodes: int,
    address: str | None,
    as_json: bool,
    model: str | None,
) -> None:
    """Show a pool's model, stake and approval, and what your nodes would have earned. Sends nothing."""
    from tidegate.chain.enums import Cause, State
    from tidegate.chain.live_settings import read_pool
    from tidegate.chain.market import recent_history
    from tidegate.chain.operations import may_list, require_acceptable

    chain, deployment, pool = session.chain, session.deployment, session.deployment.pool(model)
    if session.account or os.environ.get("TIDEGATE_PRIVATE_KEY"):
        address = session.whose(address)
    live, registry = await read_pool(chain, pool), await chain.read(deployment.registry.get_settings())
    slots, most = slots or live["scaling"]["node_slots"], live["leasing"]["max_price_per_hour"]
    history = await recent_history(chain, pool)
    # A full offer is not ranked, but its leases tell its price.
    rivals = [lease for lease in history.leases if lease.state < State.RELEASED]
    for best in (await chain.read(deployment.registry.ranked_offers(pool.allocator_address)))[:1]:
        rivals.append(await chain.read(deployment.registry.get_offer(best)))
    cheapest = min((rival.price_per_hour * slots // rival.slots for rival in rivals), default=None)
    asked = deployment.currency.parse(price) if price else min(most, cheapest * 99 // 100 if cheapest else most)
    await require_acceptable(chain, deployment, pool, {"price_per_hour": asked, "slots": slots, "min_seconds": 0})

    decision, _ = await chain.read(pool.allocator.signal())
    hours, (purse, budget) = history.hours_a_day(nodes, asked, slots), await chain.read(pool.allocator.treasury())
    approved = await may_list(chain, deployment, address) if address else registry.open_listing or None
    facts = {
        "model": pool.model,
        "api": pool.api,
        "slots": slots,
        "stake": Money(registry.stake_per_node * nodes),
        "unbonding": Seconds(registry.unbonding_seconds),
        "time_to_start": Seconds(live["leasing"]["start_seconds"]),
        "may_list": approved,
        "treasury": Money(purse.deposit + purse.fees),
        "budget_per_day": Money(budget.per_day),
        "highest_price": Money(most),
        "price_to_beat": cheapest and Money(cheapest),
        "nodes_wanted_now": decision.shortfall if decision.cause == Cause.OFFERS else 0,
        "your_price": Money(asked),
        "history": Seconds(history.end - history.start),
        "likely_hours_a_day": round(hours, 1),
        "likely_rent_a_day": Money(asked * hours),
        "rent_a_day_if_always_leased": Money(asked * 24 * nodes),
        "percent_of_fees": live["terms"]["provider_bps"] / 100,
    }
    show_facts(facts, deployment.currency, as_json)
    if not as_json:
        click.echo("\nThe likely figures count the hours of dearer leases in that history, which yours would have won.")
        if not approved:
            click.echo(f"To list, you need a curator to run `tidegate provider approve {address or 'YOUR_ADDRESS'}`.")
        click.echo("Next: `tidegate init --keeper`, `tidegate offer add`, `tidegate doctor` and `tidegate keeper`.")


COMMANDS = [join]
