import json
import os
import signal
import subprocess
import sys

from click.testing import CliRunner

from tests.e2e.support import PATIENCE, processes_under, tidegate, until
from tidegate.cli import main


async def test_the_fleet_grows_replaces_a_killed_node_and_shrinks(tmp_path):
    status, output, errors = await tidegate("demo", "--json", env={"TMPDIR": str(tmp_path)})

    assert (status, errors) == (0, "")
    summary = json.loads(output)
    assert summary["delivered"] == summary["submitted"] > 300
    assert summary["refunded"] == summary["final_nodes"] == 0
    assert summary["peak_nodes"] >= 3
    assert summary["leased_from"][:3] == ["cheap", "cheap", "middling"]
    assert summary["replaced_nodes"] >= 1
    assert summary["retried"] >= 1
    assert summary["interactive_wait_p95_s"] < summary["batch_wait_p95_s"]
    assert processes_under(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


async def test_ctrl_c_twice_leaves_no_process(tmp_path):
    command = [sys.executable, "-m", "tidegate", "demo"]
    demo = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE)  # noqa: ASYNC220
    try:
        await until(lambda: any("tidegate.standin" in line for line in processes_under(tmp_path)))
    finally:
        demo.send_signal(signal.SIGINT)
        await until(lambda: not any("monitor" in line for line in processes_under(tmp_path)))
        demo.send_signal(signal.SIGINT)
        output, _ = demo.communicate(timeout=PATIENCE)

    assert demo.returncode == 130
    assert b"stand-in" in output
    assert processes_under(tmp_path) == []


def test_it_fails_unless_every_request_was_delivered(monkeypatch):
    async def one_short(show):
        return {"submitted": 10, "delivered": 9}

    monkeypatch.setattr("tidegate.demo.story.run_demo", one_short)
    result = CliRunner().invoke(main, ["demo", "--json"])

    assert result.exit_code == 1
    assert "only 9 of 10" in result.output
