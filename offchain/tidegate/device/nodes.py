"""The nodes of one device: which may start, and when each must end."""

import asyncio
import hashlib
import hmac
import logging
import time
from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from tidegate.device.config import AgentConfig
from tidegate.drivers import CannotDeliver, Node, NodeSpec, NodeTag, load_driver
from tidegate.drivers.device_messages import Order
from tidegate.drivers.local import LocalDriver
from tidegate.retrying import gather_all

log = logging.getLogger(__name__)


class _Term(BaseModel):
    ends_at: float
    key_digest: str


class DeviceNodes:
    """Each node's term is on disk before the node starts, so that an agent which was killed still ends it."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        options = {"state_dir": config.state_dir, "gpus": config.gpus}
        self._drivers = {model: load_driver("local", options, template) for model, template in config.models.items()}
        # They share one state folder, so any of them can list and stop all nodes.
        processes = next(iter(self._drivers.values()))
        assert isinstance(processes, LocalDriver)
        self._processes = processes
        self._folder = processes.directory / "terms"
        self._folder.mkdir(exist_ok=True)
        self._terms = {
            tag: self._load(tag) for path in self._folder.iterdir() if (tag := NodeTag.parse(path.name)) is not None
        }
        self._urls: dict[NodeTag, str | None] = {}
        self._starting = asyncio.Lock()

    async def start(self, tag: NodeTag, order: Order) -> None:
        config = self._config
        if order.model not in self._drivers:
            raise CannotDeliver(f"the model {order.model!r} is not among this device's models")
        if order.slots > config.max_slots:
            raise CannotDeliver(f"this device gives a node at most {config.max_slots} slots")
        async with self._starting:
            # A term alone does not show that the node runs: the agent may have been killed just after saving it.
            if any(node.tag == tag for node in await self.list()):
                return
            if len(self._terms.keys() - {tag}) >= (config.max_nodes or len(config.gpus) or 1):
                raise CannotDeliver("this device has no room for another node")
            term = _Term(ends_at=self._end_after(order.seconds_left), key_digest=_digest(order.api_key))
            self._save(tag, term)
            try:
                spec = NodeSpec(tag, order.model, order.slots, "", "", order.api_key, term.ends_at)
                await self._drivers[order.model].start(spec)
            except BaseException:
                self._forget(tag)  # a local start that fails or is cancelled has started nothing
                raise
        log.info("%s: started %s", tag, order.model)

    def renew(self, tag: NodeTag, seconds_left: int) -> None:
        if term := self._terms.get(tag):
            self._save(tag, term.model_copy(update={"ends_at": self._end_after(seconds_left)}))

    async def stop(self, tag: NodeTag) -> None:
        await self._processes.stop(tag)
        self._forget(tag)

    async def list(self) -> Sequence[Node]:
        scopes = {tag.scope for tag in self._terms}
        nodes = [node for scope in scopes for node in await self._processes.list(scope) if node.tag in self._terms]
        self._urls = {node.tag: node.url for node in nodes}
        return nodes

    async def url_for(self, tag: NodeTag, api_key: str) -> str | None:
        """None unless the node runs and this is its key."""
        term = self._terms.get(tag)
        if term is None or not hmac.compare_digest(term.key_digest, _digest(api_key)):
            return None
        if tag not in self._urls:
            await self.list()
        return self._urls.get(tag)

    async def stop_expired(self) -> None:
        expired = [tag for tag, term in self._terms.items() if term.ends_at <= time.time()]
        for tag in expired:
            log.warning("%s: its lease has run out", tag)
        await gather_all(map(self.stop, expired))

    async def stop_all(self) -> None:
        await gather_all(map(self.stop, tuple(self._terms)))

    def _end_after(self, seconds: int) -> float:
        return time.time() + min(seconds, self._config.max_lease_seconds) + self._config.grace_seconds

    def _load(self, tag: NodeTag) -> _Term:
        try:
            return _Term.model_validate_json((self._folder / str(tag)).read_bytes())
        except ValidationError:
            return _Term(ends_at=0, key_digest="")

    def _save(self, tag: NodeTag, term: _Term) -> None:
        draft = self._folder / "draft"
        draft.write_text(term.model_dump_json(), encoding="utf-8")
        draft.replace(self._folder / str(tag))
        self._terms[tag] = term

    def _forget(self, tag: NodeTag) -> None:
        (self._folder / str(tag)).unlink(missing_ok=True)
        self._terms.pop(tag, None)
        self._urls.pop(tag, None)


def _digest(api_key: str) -> str:
    return hashlib.sha256(api_key.encode(errors="replace")).hexdigest()
