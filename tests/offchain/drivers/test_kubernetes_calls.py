import asyncio
import json

import pytest
from aiohttp import web
from tenacity import wait_none

from tests.e2e.support import PATIENCE
from tests.offchain.drivers.fakes.containers import container_template
from tests.offchain.drivers.support import SCOPE
from tidegate.drivers import DriverError, load_driver
from tidegate.web.serving import create_app, listening


@pytest.mark.timeout(PATIENCE)
async def test_a_reply_that_never_ends_is_given_up_on(tmp_path, closing, monkeypatch):
    async def trickle(request):
        await (reply := web.StreamResponse()).prepare(request)
        while True:
            await reply.write(b" ")
            await asyncio.sleep(0.01)

    monkeypatch.setattr("tidegate.drivers.kubernetes.CALL_SECONDS", 0.1)
    monkeypatch.setattr("tidegate.retrying.wait_random_exponential", lambda **_: wait_none())
    (app := create_app(1024)).router.add_get("/{path:.*}", trickle)
    async with listening(app, "127.0.0.1", 0) as port:
        config = {
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "a", "user": {"token": "a-token"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
        options = {"kubeconfig": file, "allow_plain_http": True}
        with pytest.raises(DriverError, match="gave no answer"):
            await closing(load_driver("kubernetes", options, container_template())).list(SCOPE)
