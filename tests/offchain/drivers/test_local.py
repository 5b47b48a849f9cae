"""The local driver against real processes."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from filelock import FileLock

from tests.offchain.drivers.support import (
    API_KEY,
    OTHER_SCOPE,
    SCOPE,
    eventually,
    listed_as,
    spec,
    stop_all,
)
from tidegate.drivers import (
    CannotDeliver,
    DriverConfigError,
    DriverError,
    NodeState,
    NodeTemplate,
    load_driver,
)
from tidegate.drivers.local import MAX_LOG_BYTES, LocalOptions
from tidegate.drivers.process_group import spawn

TAG = spec(1).tag
IDLE = "echo ready; exec sleep 120"


def shell(script, *arguments, env=None):
    return NodeTemplate(command=["sh", "-c", script, *arguments], env=env or {}, api_key_env="NODE_KEY")


@pytest.fixture
async def local(tmp_path):
    def load(template=None, **options):
        return load_driver("local", {"state_dir": tmp_path, **options}, template or shell(IDLE))

    yield load
    await stop_all(load(stop_timeout=0))


@pytest.fixture
def output(tmp_path):
    """Waits until a node has printed `ready`, and gives the lines before that."""

    async def wait(tag=TAG):
        async def read():
            text = (tmp_path / "local" / f"{tag}.log").read_text()
            return text.endswith("ready\n") and text

        return (await eventually(read)).splitlines()[:-1]

    return wait


def runs(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


async def test_a_killed_node_is_failed_until_stopped(local, output):
    driver = local()
    await driver.start(spec(1))
    await output()
    os.kill(driver.pid(TAG), signal.SIGKILL)
    node = await listed_as(driver, TAG, NodeState.FAILED)
    assert (node.url, node.detail, driver.pid(TAG)) == (None, "killed by signal 9\nready", None)
    await driver.start(spec(1))
    assert await driver.list(SCOPE) == [node]
    await driver.stop(TAG)
    await driver.start(spec(1))
    assert runs(driver.pid(TAG))


async def test_detail_is_the_tail_of_the_log_without_secrets(local, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    script = r'seq 100000; printf "\377 %s %s: out of memory" $NODE_KEY $HF_TOKEN >&2; exit 3'
    driver = local(shell(script), pass_env=["HF_TOKEN"])
    await driver.start(spec(1))
    detail = (await listed_as(driver, TAG, NodeState.FAILED)).detail
    assert detail.startswith("exited with status 3\n")
    assert detail.endswith("100000\n\ufffd *** ***: out of memory")
    assert len(detail) < 2100


async def test_a_node_sees_only_allowed_variables(local, output, monkeypatch):
    for name in ("TIDEGATE_PRIVATE_KEY", "HF_TOKEN", "HF_HOME", "WANTED"):
        monkeypatch.setenv(name, "set")
    driver = local(shell(f"env; {IDLE}", env={"SLOTS": "{slots}"}), pass_env=["WANTED"])
    await driver.start(spec(1))
    env = dict(line.split("=", 1) for line in await output())
    assert {name for name, value in env.items() if value == "set"} == {"HF_HOME", "WANTED"}
    assert (env["NODE_KEY"], env["SLOTS"]) == (API_KEY, "2")


async def test_no_shell_reads_the_arguments(local, output):
    model = "a b; `echo c` $HOME * 'é'"
    await local(shell(f'echo "$0"; {IDLE}', "{model}")).start(spec(1, model=model))
    assert await output() == [model]


async def test_each_node_gets_its_own_gpu_across_keepers(local, output):
    first, second = (local(shell(f"echo $CUDA_VISIBLE_DEVICES; {IDLE}"), gpus=[0, "GPU-7"]) for _ in "12")
    await first.start(spec(1))
    await second.start(spec(1, OTHER_SCOPE))
    assert (await output(), await output(spec(1, OTHER_SCOPE).tag)) == (["0"], ["GPU-7"])
    with pytest.raises(CannotDeliver, match="no GPU is free: all 2 are in use"):
        await first.start(spec(2))
    assert [node.tag for node in await first.list(SCOPE)] == [TAG]
    await first.stop(TAG)
    await first.start(spec(2))
    assert await output(spec(2).tag) == ["0"]


async def test_racing_drivers_start_one_process(local, output, tmp_path):
    template = shell(f'echo started >> "$0"; {IDLE}', str(tmp_path / "starts"))
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, local(template).start(spec(1))) for _ in range(4)))
    await output()
    assert (tmp_path / "starts").read_text() == "started\n"


async def test_a_cancelled_start_does_not_go_ahead_later(local, tmp_path):
    driver = local()
    with FileLock(tmp_path / "local" / "lock"), pytest.raises(TimeoutError):
        await asyncio.wait_for(driver.start(spec(1)), 0.05)
    await asyncio.sleep(0.2)
    assert await driver.list(SCOPE) == []


async def test_an_attached_server_serves_one_lease_at_a_time(local):
    driver = local(attach=["http://127.0.0.1:8000/v1/"])
    await driver.start(spec(1))
    with pytest.raises(CannotDeliver, match="no attached server is free"):
        await driver.start(spec(2))
    assert driver.pid(TAG) is None
    await driver.stop(TAG)
    await driver.start(spec(2))
    assert [node.url for node in await driver.list(SCOPE)] == ["http://127.0.0.1:8000"]


async def test_a_missing_program_declines_the_lease(local):
    driver = local(NodeTemplate(command=["no-such-server"], api_key_env="KEY"))
    with pytest.raises(CannotDeliver, match="'no-such-server' is missing"):
        await driver.start(spec(1))
    assert await driver.list(SCOPE) == []


async def test_stop_lets_a_node_finish_in_good_order(local, output, tmp_path):
    script = """trap 'sleep 0.1; echo clean > "$0"; exit' TERM; sh -c 'echo ready; exec sleep 120' & wait"""
    driver = local(shell(script, str(tmp_path / "exit")))
    await driver.start(spec(1))
    await output()
    os.kill(driver.pid(TAG), signal.SIGSTOP)
    await driver.stop(TAG)
    assert (tmp_path / "exit").read_text() == "clean\n"


@pytest.mark.parametrize("leader_dies_first", [False, True])
async def test_stop_ends_the_whole_group_even_if_it_ignores_sigterm(local, output, leader_dies_first):
    driver = local(shell(f"trap '' TERM; sleep 120 & echo $!; echo $$; {IDLE}"), stop_timeout=0.1)
    await driver.start(spec(1))
    worker, leader = await output()
    if leader_dies_first:
        os.kill(int(leader), signal.SIGKILL)
        await listed_as(driver, TAG, NodeState.FAILED)
    assert runs(worker)
    await driver.stop(TAG)
    assert (runs(worker), runs(leader)) == (False, False)


async def test_nodes_are_adopted_after_the_keeper_is_killed(local, output, tmp_path):
    keeper = f"""
import asyncio, os
from tidegate.drivers import *
template = NodeTemplate.model_validate({shell(f"echo $$; {IDLE}").model_dump()})
driver = load_driver("local", dict(state_dir={str(tmp_path)!r}), template)
asyncio.run(driver.start(NodeSpec({TAG!r}, "model", 1, "", "", "key", 0)))
os.killpg(0, 9)
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", keeper, start_new_session=True)
    assert await process.wait() == -signal.SIGKILL
    [pid] = await output()
    driver = local()
    assert [node.state for node in await driver.list(SCOPE)] == [NodeState.RUNNING]
    assert driver.pid(TAG) == int(pid)
    await driver.stop(TAG)
    assert not runs(pid)


def test_a_command_that_was_not_recorded_never_runs(tmp_path):
    leaders = []

    def fail(group):
        leaders.append(psutil.Process(group.pid))
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        spawn(["touch", str(tmp_path / "ran")], os.environ, tmp_path / "log", fail)
    leaders[0].wait(60)
    assert not (tmp_path / "ran").exists()


@pytest.fixture(params=["echo $$; exec sleep 120", "sleep 120 & echo $!"], ids=["leader", "daemon"])
def bystander(request):
    """Starts an unrelated process group, and gives its id and that of its live member."""
    groups = []

    def start():
        leader = subprocess.Popen(["sh", "-c", request.param], stdout=subprocess.PIPE, start_new_session=True)
        groups.append(leader)
        member = int(leader.stdout.readline())
        if member != leader.pid:
            leader.wait()
        return leader.pid, member

    yield start
    for leader in groups:
        with leader:
            os.killpg(leader.pid, signal.SIGKILL)


async def test_a_reused_pid_is_neither_adopted_nor_killed(local, bystander, tmp_path):
    driver = local(shell("sleep 0.05"))
    await driver.start(spec(1))
    await listed_as(driver, TAG, NodeState.FAILED)
    path = tmp_path / "local" / f"{TAG}.json"
    record = json.loads(path.read_text())
    record["group"]["pid"], member = bystander()
    path.write_text(json.dumps(record))

    driver = local()
    assert [node.state for node in await driver.list(SCOPE)] == [NodeState.FAILED]
    assert driver.pid(TAG) is None
    await driver.stop(TAG)
    assert runs(member)
    assert await driver.list(SCOPE) == []


async def test_a_damaged_record_is_a_failed_node_and_other_files_are_ignored(local, tmp_path):
    driver = local()
    for name in (f"{TAG}.json", "notes.json"):
        (tmp_path / "local" / name).touch()
    assert "damaged" in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    await driver.stop(TAG)
    assert [path.name for path in (tmp_path / "local").glob("*.json")] == ["notes.json"]


async def test_a_disk_fault_is_a_driver_error(local, tmp_path):
    driver = local()
    (tmp_path / "local" / f"{TAG}.log").mkdir()
    with pytest.raises(DriverError, match=f"{TAG}.log"):
        await driver.start(spec(1))
    assert await driver.list(SCOPE) == []


async def test_a_long_log_is_cut_back_to_its_tail(local, output, tmp_path):
    driver = local(shell(f"head -c {MAX_LOG_BYTES} /dev/zero; {IDLE}"))
    await driver.start(spec(1))
    await output()
    await driver.list(SCOPE)
    log = (tmp_path / "local" / f"{TAG}.log").read_bytes()
    assert log.endswith(b"ready\n")
    assert len(log) < MAX_LOG_BYTES / 100


def test_the_default_state_is_private_to_the_user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    load_driver("local", {}, shell(IDLE))
    directory = tmp_path / ".local/state/tidegate/nodes/local"
    assert directory.stat().st_mode & 0o777 == 0o700
    directory.chmod(0o777)
    with pytest.raises(DriverConfigError, match="mode 700"):
        load_driver("local", {}, shell(IDLE))


@pytest.mark.parametrize(
    ("options", "template", "cause"),
    [
        ({}, NodeTemplate(api_key_env="KEY"), "needs a command"),
        ({"gpus": [0]}, shell(IDLE, env={"CUDA_VISIBLE_DEVICES": "1"}), "must not set CUDA_VISIBLE_DEVICES"),
        ({"gpus": [0, "0"]}, None, "listed twice"),
        ({"gpus": ["0,1"]}, None, "gpus.0"),
        ({"gpus": [0], "attach": ["http://localhost:8000"]}, None, "not both"),
        ({"attach": ["http://localhost:8000", "http://localhost:8000/v1"]}, None, "listed twice"),
        ({"attach": ["localhost:8000"]}, None, "attach.0"),
        ({"attach": ["https://user:password@gpu.example"]}, None, "has no credentials"),
        ({"attach": ["http://gpu.example"]}, None, "allow_plain_http"),
        ({"state_dir": "/dev/null"}, None, "state_dir is unusable"),
    ],
)
async def test_bad_settings_name_their_cause(local, options, template, cause):
    with pytest.raises(DriverConfigError, match=cause):
        local(template, **options)


@pytest.mark.parametrize(
    ("url", "allowed"),
    [("https://gpu.example/", False), ("http://[::1]/", False), ("http://gpu.example/", True)],
)
def test_attach_takes_tls_loopback_or_consent(url, allowed):
    assert str(LocalOptions(attach=[url], allow_plain_http=allowed).attach[0]) == url
