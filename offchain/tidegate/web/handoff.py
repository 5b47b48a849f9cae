"""What a gateway tells a keeper about a request, in headers, so that the keeper need not read its body."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from tidegate.scheduling import Lane
from tidegate.web.serving import ApiError

FROM_NODE = "Tidegate-From-Node"
"""Marks a reply as the node's own, and not its keeper's or a proxy's."""
NODE_DROPPED = "node_dropped"
"""The code of a keeper's error when its node took a request and then closed the connection."""
ABANDON = "/abandon"
"""Sent with a request's own header once its client has gone. The reply is 200 only if the node is running it."""
LONGEST_SECONDS = 3600

_HEADER = "Tidegate-Handoff"


class Handoff(NamedTuple):
    """The defaults suit a monitor's probe, which sends no header."""

    lane: Lane = Lane.INTERACTIVE
    client: int = 0
    """The paying channel. Clients take turns for slots."""
    stream: bool = False
    wait_seconds: float = 600
    """For a slot."""
    silence_seconds: float = 600
    """For a whole answer, or for the next piece of a stream."""
    number: int = 0
    """Tells a gateway's open requests apart."""

    @property
    def is_probe(self) -> bool:
        return not self.client

    def headers(self) -> dict[str, str]:
        times = f"{self.wait_seconds:.3f} {self.silence_seconds:.3f}"
        return {_HEADER: f"{self.lane:d} {self.client} {self.stream:d} {times} {self.number}"}

    @classmethod
    def read(cls, headers: Mapping[str, str]) -> Self:
        if _HEADER not in headers:
            return cls()
        try:
            # A newer gateway may add fields.
            lane, client, stream, wait, silence, number, *_ = headers[_HEADER].split()
            handoff = cls(Lane(int(lane)), int(client), stream == "1", float(wait), float(silence), int(number))
            if 0 <= handoff.wait_seconds <= LONGEST_SECONDS and 0 < handoff.silence_seconds <= LONGEST_SECONDS:
                return handoff
        except ValueError:
            pass
        fields = f"a lane, a client, 0 or 1, two times of up to {LONGEST_SECONDS} s, and a number"
        raise ApiError(400, f"{_HEADER} must be {fields}")
