"""Against a real API server and controllers, with only the rights of the example's Role."""

import base64
import json
import time
from dataclasses import replace

import pytest

from tests.offchain.drivers.fakes.containers import container_template
from tests.offchain.drivers.support import API_KEY, SCOPE, answer, eventually, listed_as, spec
from tests.platforms.cluster import new_namespace
from tidegate.drivers import CannotDeliver, DriverConfigError, DriverError, NodeState, NodeTemplate, load_driver

pytestmark = pytest.mark.platforms

TAG = spec(1).tag
NAME = str(TAG)


@pytest.fixture
async def space(plane):
    async with new_namespace(plane) as started:
        yield started


@pytest.fixture
def kubernetes(space, tmp_path, closing):
    def load(template=None, **options):
        return closing(load_driver("kubernetes", space.options(tmp_path, **options), template or container_template()))

    return load


async def pod_of(space):
    return (await eventually(lambda: space.items("pods")))[0]


async def until_empty(space):
    async def is_empty():
        return not await space.leftovers()

    await eventually(is_empty)


async def test_a_vllm_pod_has_its_gpus_probe_and_secrets(space, kubernetes, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    space.runs_pods = False
    template = NodeTemplate(preset="vllm", extra_args=["$(HF_TOKEN)"], resources={"gpus": 2})
    driver = kubernetes(template, node_host=None, node_selector={"gpu": "{gpu}-{region}"}, image_pull_secret="pull")
    await driver.start(spec(1))
    pod = await pod_of(space)
    (container,) = pod["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert container["readinessProbe"]["httpGet"]["path"] == "/health"
    assert container["command"][-3:] == ["--max-num-seqs=2", "--tensor-parallel-size=2", "$$(HF_TOKEN)"]
    assert pod["spec"]["volumes"] == [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}}]
    assert pod["spec"]["nodeSelector"] == {"gpu": "a100-eu"}

    held = (await space.call("GET", f"secrets/{NAME}"))["data"]
    secrets = {name: base64.b64decode(value).decode() for name, value in held.items()}
    assert secrets == {"HF_TOKEN": "hf_secret", "VLLM_API_KEY": API_KEY}
    in_the_open = json.dumps([pod, await space.items("jobs"), await space.items("services"), driver.preview(spec(1))])
    assert not any(secret in in_the_open for secret in secrets.values())

    assert [node.state for node in await driver.list(SCOPE)] == [NodeState.STARTING]
    await space.set_status(pod, phase="Running", conditions=[{"type": "Ready", "status": "True"}])
    assert (await listed_as(driver, TAG, NodeState.RUNNING)).url == f"http://{NAME}.{space.name}.svc:8000"
    await driver.stop(TAG)
    await until_empty(space)


async def test_the_cluster_ends_a_node_that_is_not_renewed(space, kubernetes, monkeypatch):
    monkeypatch.setattr("tidegate.drivers.kubernetes_objects._MARGIN_SECONDS", 0)
    monkeypatch.setattr("tidegate.drivers.kubernetes_objects._KEEP_ENDED_SECONDS", 0)
    driver = kubernetes()
    await driver.start(spec(1))
    await listed_as(driver, TAG, NodeState.RUNNING)
    await driver.renew(replace(spec(1), expires_at=time.time() + 7200))
    assert 7200 <= (await space.call("GET", f"jobs/{NAME}"))["spec"]["activeDeadlineSeconds"] < 7300
    await driver.renew(replace(spec(1), expires_at=time.time()))
    await until_empty(space)


def container_state(**state):
    status = {"name": "node", "image": "", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    return {"containerStatuses": [status]}


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (
            {"phase": "Failed", **container_state(terminated={"exitCode": 137, "reason": "OOMKilled"})},
            "137 (OOMKilled)",
        ),
        (
            container_state(waiting={"reason": "ImagePullBackOff", "message": "not found"}),
            "ImagePullBackOff: not found",
        ),
        ({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no GPU"}]}, "its pod: no GPU"),
    ],
)
async def test_a_pod_that_cannot_run_has_failed(space, kubernetes, status, cause):
    space.runs_pods, driver = False, kubernetes(give_up_seconds=0.01)
    await driver.start(spec(1))
    await space.set_status(await pod_of(space), **status)
    assert cause in (await listed_as(driver, TAG, NodeState.FAILED)).detail


async def test_a_pod_that_loads_slowly_is_still_starting(space, kubernetes):
    space.runs_pods, driver = False, kubernetes(give_up_seconds=0.01)
    await driver.start(spec(1))
    await space.set_status(await pod_of(space), **container_state(waiting={"reason": "ContainerCreating"}))
    assert [node.state for node in await driver.list(SCOPE)] == [NodeState.STARTING]


async def test_a_quota_that_leaves_no_gpu_fails_the_node(space, kubernetes):
    await space.call(
        "POST", "resourcequotas", {"metadata": {"name": "gpus"}, "spec": {"hard": {"requests.nvidia.com/gpu": 0}}}
    )

    async def is_counted():
        return (await space.call("GET", "resourcequotas/gpus"))["status"]

    await eventually(is_counted)
    driver = kubernetes(give_up_seconds=1.5)
    await driver.start(spec(1))
    assert "quota" in (await listed_as(driver, TAG, NodeState.FAILED)).detail


async def test_a_start_that_was_cut_short_is_finished_by_the_next_keeper(space, kubernetes):
    space.runs_pods = False
    await kubernetes().start(spec(1))
    for kind in ("secrets", "services"):
        await space.call("DELETE", f"{kind}/{NAME}")
    space.runs_pods, restarted = True, kubernetes()
    await restarted.renew(spec(1))
    assert await answer(await listed_as(restarted, TAG, NodeState.RUNNING)) == "[stand-in]"


async def test_a_strangers_object_of_the_same_name_is_never_touched(space, kubernetes):
    theirs = await space.call("POST", "secrets", {"metadata": {"name": NAME}, "stringData": {"theirs": "1"}})
    with pytest.raises(CannotDeliver, match="already exists"):
        await kubernetes().start(spec(1))
    assert (await space.call("GET", f"secrets/{NAME}"), await space.items("jobs")) == (theirs, [])


async def test_an_offer_that_the_cluster_refuses_is_declined(space, kubernetes):
    with pytest.raises(CannotDeliver, match="HTTP 422"):
        await kubernetes(node_selector={"gpu": "{gpu}"}).start(replace(spec(1), gpu="not a label"))
    assert await space.leftovers() == []


async def test_missing_rights_and_a_bad_token_are_named(space, kubernetes):
    with pytest.raises(DriverError, match=r"may not create jobs, .*list pods in default"):
        await kubernetes(namespace="default").check()
    space.token = "an-expired-token"
    with pytest.raises(DriverError, match="HTTP 401"):
        await kubernetes().check()


def test_no_ambient_kubeconfig_is_used_and_a_bad_one_is_not_quoted(tmp_path):
    def load(**options):
        return load_driver("kubernetes", {"allow_plain_http": True} | options, container_template())

    (broken := tmp_path / "config").write_text("users: [token: a-secret-token")
    with pytest.raises(DriverConfigError, match="set either kubeconfig or in_cluster"):
        load()
    with pytest.raises(DriverConfigError, match="set allow_plain_http"):
        load(kubeconfig=broken, allow_plain_http=False)
    with pytest.raises(DriverConfigError, match="malformed") as refusal:
        load(kubeconfig=broken)
    assert "a-secret-token" not in str(refusal.value)
