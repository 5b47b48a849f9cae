import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from tests.harness import RevmChain, World
from tidegate.cli import backtest as command
from tidegate.files import read_file
from tidegate.gateway.config import GatewayConfig
from tidegate.settings import Settings

POLICIES = ["tidegate", "fixed", "threshold", "hpa", "kpa", "clairvoyant"]


@pytest.fixture
def backtest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = [400, 400, 450, 500, 550, 600, 550, 500] * 3
    Path("[b]day.csv").write_text("time,count\n" + "".join(f"{600 * n},{count}\n" for n, count in enumerate(counts)))
    return lambda *arguments: CliRunner().invoke(command.backtest, arguments, catch_exceptions=False)


def test_the_table_puts_cost_first_and_the_picture_is_drawn(backtest):
    lines = backtest("[b]day.csv", "--batch", "30%", "--batch-due", "3h", "--plot", "out.png").stdout.splitlines()
    assert lines[0] == "Trace: [b]day.csv"
    assert lines[6].lower().split() == POLICIES
    assert lines[8].split()[:2] == ["Total", "cost"]
    assert any("Batch late" in line for line in lines)
    assert any("--patience 30s evens that out" in line for line in lines)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_json_has_every_policy_and_follows_the_options(backtest):
    options = ["--json", "--price", "3", "--shift", "mon,fri 00:00 1d 9", "--max-nodes", "9", "--warm-up", "1h"]
    report = json.loads(backtest("[b]day.csv", *options).stdout)
    ours = report["policies"]["tidegate"]
    assert list(report["policies"]) == POLICIES
    assert (ours["node_hours"], ours["misses"], ours["meets_target"]) == (27, 0, True)
    assert ours["dollars"] == pytest.approx(81 + ours["gas_dollars"])
    assert report["policies"]["hpa"]["gas"] == 0


def test_the_settings_files_schedule_counts_unless_a_shift_replaces_it(backtest):
    Path("mine.yaml").write_text("pools:\n- model: mine\n  schedule: [{start: '00:00', length: 1d, nodes: 9}]\n")

    def node_hours(*options):
        report = backtest("[b]day.csv", "--settings", "mine.yaml", "--warm-up", "1h", "--json", *options).stdout
        return json.loads(report)["policies"]["tidegate"]["node_hours"]

    assert (node_hours(), node_hours("--shift", "daily 00:00 1d 7")) == (27, 21)


def test_tuned_settings_keep_the_shifts_that_they_were_tuned_with(backtest):
    backtest("[b]day.csv", "--tune", "--shift", "mon,fri 01:30 2h 6")
    [shift] = read_file(Path("tuned.yaml"), Settings).pools[0].schedule
    assert dict(shift) == {"days": ["mon", "fri"], "start": "01:30", "length": 7200, "nodes": 6}


def test_a_slow_chain_gets_the_buckets_that_a_deployment_would(backtest):
    report = json.loads(backtest("[b]day.csv", "--json", "--scale", "0.1", "--block-time", "30s").stdout)
    assert report["settings"]["window"]["bucket_seconds"] == 120


def test_with_no_trace_the_week_is_labelled_synthetic(backtest):
    report = json.loads(backtest("--json", "--scale", "0.002", "--warm-up", "160h").stdout)
    assert "synthetic" in report["trace"]
    assert report["reported_seconds"][1] == 7 * 86400


def test_tuned_settings_deploy_apply_to_a_live_pool_and_give_the_reported_result(backtest):
    Path("mine.yaml").write_text("pools:\n- model: other\n- model: mine\n  budget: {per_day: $900}\n")
    chosen = ["--model", "mine", "--json"]
    report = json.JSONDecoder().raw_decode(backtest("[b]day.csv", "--settings", "mine.yaml", "--tune", *chosen).stdout)[
        0
    ]
    assert report["tuned_seconds"][1] == report["reported_seconds"][0]

    other, mine = read_file(Path("tuned.yaml"), Settings).pools
    assert (other.model, mine.budget.per_day) == ("other", "$900")
    deployed, live = World(RevmChain(), **mine.model_dump(exclude={"model"})), World(RevmChain())
    live.send(live.scaler.set_scaling(dict(mine.scaling)), live.admin)
    for world in (deployed, live):
        assert world.read(world.scaler.get_settings())[0]._asdict() == report["settings"]["scaling"]
        assert world.read(world.scaler.bucket_count()) == mine.window.bucket_count

    warm_up = str(report["reported_seconds"][0])
    again = json.loads(backtest("[b]day.csv", "--settings", "tuned.yaml", "--warm-up", warm_up, *chosen).stdout)
    assert again["policies"]["tidegate"]["dollars"] == report["policies"]["tidegate"]["dollars"]
    assert "tuned.yaml exists" in backtest("[b]day.csv", "--tune").output


def test_a_tuned_file_carries_or_names_all_that_its_result_depends_on(backtest):
    output = backtest("[b]day.csv", "--tune", "--json", "--gateway-wait", "2m", "--cold-start", "7m").stdout
    report, text = json.JSONDecoder().raw_decode(output)[0], Path("tuned.yaml").read_text()
    [pool] = yaml.safe_load(text)["pools"]
    assert {section: pool[section] for section in ("window", "scaling", "serving", "intake", "leasing")} == report[
        "settings"
    ]
    assert "# Tuned for wait_seconds 120 in gateways, wait_target unset in keepers and probe_seconds 60 in" in text
    assert "start_seconds=420" in text


def test_the_programs_settings_are_the_defaults_or_a_solo_files_or_the_options(backtest):
    keeper = "{wait_target: 9, node: {preset: vllm}}"
    solo = f"solo: {{offer: {{price: $1}}, keeper: {keeper}, gateway: {{wait_seconds: 2m}}}}"
    Path("solo.yaml").write_text(f"pools: [{{model: mine}}]\n{solo}\n")

    def waits(*options):
        conditions = json.loads(backtest("[b]day.csv", "--json", "--scale", "0.1", *options).stdout)["conditions"]
        return conditions["gateway_wait"], conditions["keeper_wait_target"]

    assert waits() == (GatewayConfig().wait_seconds, None)
    assert waits("--settings", "solo.yaml") == (120, 9)
    assert waits("--settings", "solo.yaml", "--keeper-wait-target", "5s") == (120, 5)
    assert "could still meet the target" in backtest("[b]day.csv", "--scale", "0.1", "--wait-target", "1m").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv"], "can't read nowhere.csv"),
        (["--misses", "0.01"], "percent sign"),
        (["--cold-start", "soon"], "not a duration"),
        (["--price", "nan"], "not a number"),
        (["--shift", "someday 9 1h 2"], "like 'mon,tue 09:00 8h 3'"),
        (["--plot", "out.docx"], "picture format"),
        (["--plot", "no/folder.png"], "can't write"),
        (["--scale", "2", "--peak-nodes", "2"], "not both"),
        (["--wait-target", "10m"], "--patience must be at least"),
        (["--scale", "1e6"], "the limit is 20,000,000"),
        (["[b]day.csv", "--warm-up", "1d"], "the warm-up leaves nothing"),
        (["[b]day.csv", "--scale", "1e-9"], "no requests"),
        (["[b]day.csv", "--spare-nodes", "500"], "spare_nodes is 500"),
    ],
)
def test_a_mistake_gets_one_clear_message(backtest, arguments, message):
    result = backtest(*arguments)
    assert result.exit_code != 0
    assert message in result.output


def test_without_the_extra_it_says_how_to_install_it(backtest, monkeypatch):
    monkeypatch.setattr(command, "find_spec", lambda name: name != "numba")
    assert "tidegate[backtest]" in backtest().output
