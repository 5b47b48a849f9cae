"""A snapshot in words, for the terminal and the page alike."""

from tidegate.status.snapshot import REMEDIES, Snapshot
from tidegate.units import Currency

LEASE_COLUMNS = ("Lease", "State", "Provider", "Platform", "GPU", "Region", "Slots", "Per hour")


def facts(now: Snapshot, currency: Currency) -> dict[str, str]:
    def money(amount: int) -> str:
        return _rounded(amount, currency)

    runway = "no rent is being paid" if now.runway_hours is None else f"lasts {_span(now.runway_hours)} at this rent"
    failed = f"; {now.failed_leases_last_hour} failed in the last hour" if now.failed_leases_last_hour else ""
    return {
        **({"Paused": "a guardian has paused new requests or new leases"} if now.paused else {}),
        "Demand": f"{now.requests_per_hour:,} requests an hour ({now.level})",
        "Target": f"{now.target} ({now.signal}), for {now.reason}",
        **({"Shortfall": f"{now.shortfall}: {REMEDIES[now.cause]}"} if now.shortfall else {}),
        "Fleet": f"{now.active} active, {now.starting} starting, {now.draining} draining{failed}",
        "Interactive": f"{now.waiting:,} waiting",
        "Batch": f"{now.batch_inputs_waiting:,} waiting, in {now.batch_jobs} job{'s' * (now.batch_jobs != 1)}",
        "Rent": f"{money(now.rent_per_hour)} an hour",
        "Budget": f"{money(now.budget_per_day)} a day; {money(now.spendable_now)} can be spent now",
        "Treasury": f"{money(now.treasury)}; {runway}",
    }


def lease_cells(now: Snapshot, currency: Currency) -> list[list[str]]:
    """Platform, GPU and region are a provider's own text."""
    return [
        [
            *(str(row.lease), row.state + " (struck)" * bool(row.strikes), f"{row.provider[:6]}…{row.provider[-4:]}"),
            *(row.platform, row.gpu, row.region, str(row.slots), _rounded(row.price_per_hour, currency)),
        ]
        for row in now.leases
    ]


def _rounded(amount: int, currency: Currency) -> str:
    """To four significant digits."""
    return currency.format(round(amount, min(0, 4 - len(str(amount)))))


def _span(hours: float) -> str:
    return f"{hours:g} hours" if hours < 48 else f"{hours / 24:,.0f} days"
