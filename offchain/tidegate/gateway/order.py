"""A fast-lane request, checked and ready to send to any pool."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import to_json

from tidegate.gateway.ledger import Account
from tidegate.gateway.pools import ServedPool
from tidegate.inference import CHAT, COMPLETIONS, EMBEDDINGS, BadRequest, Inference, parse_object
from tidegate.scheduling import Lane
from tidegate.web.serving import ApiError


@dataclass(slots=True)
class Order:
    account: Account
    model: str
    inference: Inference
    lane: Lane
    stream: bool
    show_usage: bool
    """Whether the client asked for the event with the usage, which the meter always asks for."""
    wanted_units: int

    @classmethod
    def read(cls, account: Account, path: str, data: bytes, default_max_tokens: int) -> Self:
        try:
            body = parse_object(data)
            lane = Lane.BATCH if body.pop("service_tier", None) == "flex" else Lane.INTERACTIVE
            inference = Inference.check(path, body)
        except BadRequest as error:
            raise ApiError(400, str(error)) from None
        model, stream = _field(body, "model", str, "text"), _field(body, "stream", bool, "true or false")
        options = _field(body, "stream_options", dict, "an object") or {}
        if not model:
            raise ApiError(400, "name a model; /v1/models lists them", param="model")
        if stream and path == EMBEDDINGS:
            raise ApiError(400, "embeddings can't be streamed", param="stream")
        if stream and path in (CHAT, COMPLETIONS):
            body["stream_options"] = options | {"include_usage": True}
        wanted = inference.units(default_max_tokens)
        return cls(account, model, inference, lane, bool(stream), options.get("include_usage") is True, wanted)

    @property
    def is_live(self) -> bool:
        """Whether output is relayed as it is made. A flex stream is held back until it is whole, since what has been
        sent can't be taken back, and its slot must be free to go to an interactive request."""
        return self.stream and self.lane is Lane.INTERACTIVE

    def allowance(self, pool: ServedPool) -> int:
        """The units to hold. Only a request that sets no limit of its own is shortened to fit the balance."""
        inference, affordable = self.inference, pool.units_down(self.lane, self.account.available)
        needed = inference.units(default_max_tokens=1)
        if affordable < needed:
            held = ", after what its open requests hold" if self.account.held else ""
            message = f"the request may use {needed:,} units, but the key can pay for {affordable:,}{held}"
            raise ApiError(402, f"{message}; top it up, or lower max_tokens", code="insufficient_quota")
        return min(self.wanted_units, affordable)

    def body_for(self, pool: ServedPool, units: int) -> bytes:
        return to_json(self.inference.for_node(pool.model, units))


def _field(body: dict[str, Any], name: str, kind: type, description: str) -> Any:
    value = body.get(name)
    if value is not None and type(value) is not kind:
        raise ApiError(400, f"{name} must be {description}", param=name)
    return value
