"""Puts a gateway's parts together."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path

from pydantic import Field

from tidegate.chain.deployment import Deployment
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.errors import TidegateError
from tidegate.files import Section
from tidegate.gateway.database import open_database
from tidegate.gateway.payloads import PayloadRoutes
from tidegate.gateway.store import PayloadStore
from tidegate.payloads.remote import MAX_TRANSFER_BYTES
from tidegate.retrying import repeat
from tidegate.units import Duration
from tidegate.web.serving import create_app, listening
from tidegate.web.tokens import gateway_audience

log = logging.getLogger(__name__)


class GatewayConfig(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8700, ge=1, le=65535)
    database: Path = Path("gateway.sqlite")
    answer_seconds: Duration = Field(default=14 * 86400, gt=0)
    """How long an answer can be fetched."""
    poll_seconds: float = Field(default=2, gt=0)


async def run_gateway(sender: Sender, deployment: Deployment, config: GatewayConfig) -> None:
    """Serves every pool of the deployment until it is cancelled."""
    if not deployment.gateway_urls:
        raise TidegateError("add this gateway's public URL to gateway_urls in the deployment file")
    audiences = [gateway_audience(url) for url in deployment.gateway_urls]
    views = [PoolView(sender.chain, deployment, pool) for pool in deployment.pools]
    with closing(open_database(config.database)) as database:
        store, app = PayloadStore(database), create_app(MAX_TRANSFER_BYTES)
        for view in views:
            app.add_routes(PayloadRoutes(view, store, audiences, config.answer_seconds).routes())

        async def follow() -> None:
            # In this order, so that an upload is never deleted as unpaid while its transaction is unread.
            await asyncio.gather(*(view.refresh() for view in views))
            store.purge()

        await follow()
        async with listening(app, config.host, config.port):
            log.info("serving on %s:%d", config.host, config.port)
            await repeat("reading the chain", follow, config.poll_seconds)
