"""The settings of a deployment, with their defaults. The contracts check the ranges."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, model_validator

from tidegate.addresses import Address
from tidegate.chain.profiles import ChainProfile
from tidegate.files import Section
from tidegate.units import Currency, Duration, UnitError


def _checked_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write a whole URL, such as https://gateway.example")
    return text


Api = Literal["chat", "completions", "embeddings"]
_IS_AMOUNT = object()
Amount = Annotated[str, _IS_AMOUNT]
"""Text such as "0.5 ether" or "$2", which only the deployment's currency can turn into a number."""


class Terms(Section):
    base_price: Amount = "$0.008"
    interactive_price: Amount = "$0.0005"
    batch_price: Amount = "$0.00025"
    booking_bps: int = 500
    provider_bps: int = 5000
    price_per_million_gas: Amount = "$0.03"


class Intake(Section):
    max_units: int = 131_072
    max_waiting: int = 10_000
    request_lifetime: Duration = 45 * 60
    max_jobs: int = 64
    chunk_size: int = 64
    min_job_lifetime: Duration = 3600
    max_job_lifetime: Duration = 7 * 86400


class Serving(Section):
    reserved_slots: int = 1
    batch_quota: int = 0
    interactive_weight: int = 1
    batch_weight: int = 0
    hold_multiple: int = 2
    max_retries: int = 2
    claim_seconds: Duration = 300
    seconds_per_thousand_units: Duration = 60


class Budget(Section):
    per_day: Amount = "$100"
    cap: Amount = "$50"


class Leasing(Section):
    max_price_per_hour: Amount = "$10"
    max_min_seconds: Duration = 3600
    start_seconds: Duration = 20 * 60
    paid_start_seconds: Duration = 15 * 60
    term_seconds: Duration = 10 * 60
    drain_seconds: Duration = 120
    max_strikes: int = 3
    max_changes: int = 8


class Window(Section):
    bucket_seconds: Duration = 60
    bucket_count: int = 20


class Scaling(Section):
    min_nodes: int = 0
    max_nodes: int = 16
    spare_nodes: int = 0
    node_slots: int = 8
    requests_per_node_hour: int = 3600
    units_per_node_hour: int = 4_000_000
    headroom_bps: int = 2000
    rate_buckets: int = 3
    backlog_seconds: Duration = 15 * 60
    lead_seconds: Duration = 15 * 60
    follow_profile: bool = True
    up_above: int = 0
    down_below: int = 0


Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAYS: tuple[Day, ...] = get_args(Day)


class Shift(Section):
    """A floor on the fleet for part of the day, in UTC."""

    days: list[Day] = Field(default=list(DAYS), min_length=1)
    start: str = Field(pattern=r"^([01]?\d|2[0-3]):[0-5]\d$")
    length: Duration = Field(ge=60, le=86400, multiple_of=60)
    nodes: int = Field(ge=1, le=1024)

    def packed(self) -> tuple[int, int, int, int]:
        """As a `ScalingPolicy.Shift`."""
        hour, minute = map(int, self.start.split(":"))
        return sum(1 << DAYS.index(day) for day in set(self.days)), hour * 60 + minute, self.length // 60, self.nodes

    @classmethod
    def unpack(cls, weekdays: int, minute: int, minutes: int, nodes: int) -> Self:
        days = [day for bit, day in enumerate(DAYS) if weekdays >> bit & 1]
        return cls(days=days, start=f"{minute // 60:02}:{minute % 60:02}", length=minutes * 60, nodes=nodes)


def require_time_to_start(request_lifetime: int, start_seconds: int) -> None:
    if request_lifetime <= start_seconds:
        raise UnitError("intake.request_lifetime must be longer than leasing.start_seconds, a cold start")


_PRESETS: dict[str, dict[str, dict[str, object]]] = {
    "threshold": {
        "window": {"bucket_seconds": 300, "bucket_count": 12},
        "scaling": {
            "min_nodes": 1,
            "requests_per_node_hour": 10,
            "units_per_node_hour": 0,
            "headroom_bps": 2000,
            "rate_buckets": 12,
            "backlog_seconds": 0,
            "follow_profile": False,
            "up_above": 50,
            "down_below": 10,
        },
    }
}


class PoolSettings(Section):
    model: str
    api: Api = "chat"
    """What the model answers, and so what monitors probe."""
    preset: Literal["threshold"] | None = None
    """Other defaults for `window` and `scaling`. What the file sets itself still wins."""
    terms: Terms = Terms()
    intake: Intake = Intake()
    serving: Serving = Serving()
    budget: Budget = Budget()
    leasing: Leasing = Leasing()
    window: Window = Window()
    scaling: Scaling = Scaling()
    schedule: list[Shift] | None = Field(default=None, max_length=8)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for section, defaults in _PRESETS.get(str(data.get("preset")), {}).items():
            given = data.get(section, {})
            given = given.model_dump(exclude_unset=True) if isinstance(given, BaseModel) else given
            if isinstance(given, dict):
                data = data | {section: defaults | given}
        return data

    @model_validator(mode="after")
    def _outlast_a_cold_start(self) -> Self:
        require_time_to_start(self.intake.request_lifetime, self.leasing.start_seconds)
        return self

    def fitted_to(self, chain: ChainProfile) -> Self:
        """A slow chain lengthens a bucket that the settings leave at its default."""
        window, least = self.window, chain.least_bucket_seconds
        if "bucket_seconds" in window.model_fields_set or window.bucket_seconds >= least:
            return self
        return self.model_copy(update={"window": window.model_copy(update={"bucket_seconds": least})})


class RegistrySettings(Section):
    stake_per_node: Amount = "$20"
    unbonding_seconds: Duration = 3 * 86400
    cool_down_seconds: Duration = 300
    max_cool_down_seconds: Duration = 86400
    max_offers: int = 256
    slash_bps: int = 1000
    open_listing: bool = False
    slash_recipient: Address | None = None
    """The admin, unless set."""


class Roles(Section):
    """Who holds each role. Any that is not set goes to the admin, and that to the deployer."""

    admin: Address | None = None
    admin_delay: Duration = 86400
    guardians: list[Address] | None = None
    curators: list[Address] | None = None
    monitors: list[Address] | None = None
    gateways: list[Address] | None = None


class CurrencySettings(Section):
    token: Address | None = None
    symbol: str | None = None
    """For the native coin, where it is not ETH. A token tells its own symbol and decimals."""
    dollars: Decimal | None = Field(default=None, gt=0)


class Settings(Section):
    chain: ChainProfile | None = None
    currency: CurrencySettings = CurrencySettings()
    roles: Roles = Roles()
    registry: RegistrySettings = RegistrySettings()
    channel_notice_seconds: Duration = 3600
    gateway_urls: list[Annotated[str, AfterValidator(_checked_url)]] = []
    pools: list[PoolSettings] = Field(min_length=1, max_length=64)
    solo: dict[str, Any] | None = Field(default=None, repr=False)
    """For a team that is its own only provider. `tidegate.solo` reads it."""

    @model_validator(mode="after")
    def _one_pool_per_model(self) -> Self:
        if len({pool.model for pool in self.pools}) < len(self.pools):
            raise ValueError("two pools serve the same model")
        return self


class _PoolChanges(PoolSettings):
    @model_validator(mode="after")
    def _outlast_a_cold_start(self) -> Self:
        """Left to `plan_update`, since a key that is not set keeps its live value and not its default."""
        return self


class Changes(Settings):
    """The same file, read as changes to a live deployment."""

    pools: list[_PoolChanges] = Field(min_length=1, max_length=64)  # type: ignore[assignment]


def is_amount(section: type[BaseModel], key: str) -> bool:
    return _IS_AMOUNT in section.model_fields[key].metadata


def in_units(section: BaseModel, currency: Currency, only_set: bool = False) -> dict[str, Any]:
    """A section as the contracts take it, with each amount in the currency's smallest unit."""
    values = {key: value for key, value in section if not only_set or key in section.model_fields_set}
    for key, value in values.items():
        if is_amount(type(section), key):
            try:
                values[key] = currency.parse(value)
            except UnitError as error:
                raise UnitError(f"{key}: {error}") from None
    return values
