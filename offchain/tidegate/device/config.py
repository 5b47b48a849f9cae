"""A device agent's settings file."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from tidegate.addresses import Address
from tidegate.device.iotex import IOTEX_CHAIN_ID
from tidegate.drivers import NodeTemplate
from tidegate.drivers.api import BareUrl, is_exposed
from tidegate.files import Section
from tidegate.units import Duration


class Tls(Section):
    certificate: Path
    key: Path


class AgentConfig(Section):
    keeper: Address
    """The only key that is obeyed."""
    url: BareUrl
    """Where the keeper reaches this agent. The device signs it, so that no other server can pass its proof on."""
    models: dict[str, NodeTemplate] = Field(min_length=1)
    """All that may run here, and how."""
    chain_id: int = IOTEX_CHAIN_ID
    host: str = "127.0.0.1"
    port: int = Field(default=8702, ge=1, le=65535)
    tls: Tls | None = None
    """Leave it out behind a proxy that ends TLS."""
    allow_plain_http: bool = False
    gpus: tuple[str, ...] = ()
    """Each node gets one."""
    max_nodes: int | None = Field(default=None, ge=1, le=1024)
    """By default one for each GPU, or else one."""
    max_slots: int = Field(default=256, ge=1)
    max_lease_seconds: Duration = Field(default=86400, ge=1)
    """The furthest ahead that one order can put a node's end."""
    grace_seconds: Duration = 30
    """Time for a renewal to arrive after a lease's last second."""
    state_dir: Path = Path("~/.local/state/tidegate/device")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if is_exposed(self.url) and not self.allow_plain_http:
            raise ValueError("url must be https, or set allow_plain_http")
        if without := [model for model, template in self.models.items() if not template.command]:
            raise ValueError(f"no command runs {', '.join(without)}")
        return self
