"""What a keeper and a device's agent say to each other. The protocol is Tidegate's own, not IoTeX's."""

from pydantic import Field

from tidegate.drivers.api import Reply
from tidegate.drivers.protocol import NodeState


def device_audience(address: str) -> str:
    return f"the device {address}"


class Challenge(Reply):
    nonce: str = Field(pattern=r"^[0-9a-f]{64}$")


class Proof(Reply):
    expires: int = Field(ge=0, lt=2**64)
    signature: str = Field(pattern=r"^[0-9a-f]{130}$")


class Renewal(Reply):
    seconds_left: int = Field(ge=0)
    """A span rather than a date, so that the two clocks need not agree."""


class Order(Renewal):
    """It names a model and never a command: the device alone says how a model is run."""

    model: str
    slots: int = Field(ge=1, lt=2**16)
    api_key: str = Field(pattern=r"^[!-~]{1,256}$", repr=False)


class NodeEntry(Reply):
    name: str
    state: NodeState
    detail: str


class NodeList(Reply):
    nodes: list[NodeEntry]
    models: list[str]
