"""SDLs against Akash's own validator, and proof that the checks on the stand-in Console can fail."""

import itertools
import json
from dataclasses import replace

import pytest
from jsonschema import ValidationError

from tests.offchain.drivers.fakes.akash import Exchange
from tests.offchain.drivers.support import spec
from tests.platforms.specs import check_exchange, judge_sdls
from tidegate.drivers import NodeTemplate
from tidegate.drivers.akash_sdl import write_sdl

pytestmark = pytest.mark.platforms

VLLM = NodeTemplate(preset="vllm")


def test_every_shape_of_sdl_is_valid():
    sizes = [{}, {"gpus": 0, "shared_memory_gib": 0}, {"gpus": 8, "cpus": 64, "memory_gib": 512, "storage_gib": 2000}]
    templates = [NodeTemplate(preset="vllm", resources=size) for size in sizes]
    templates.append(NodeTemplate(image=f"a/b@sha256:{'0' * 64}", api_key_env="KEY"))
    choices = itertools.product(
        templates,
        ["", "h100", "RTX 4090", "NVIDIA A100-80GB"],
        [1, 10_000_000],
        ["", "us-west"],
        [(), ["akash1auditor"]],
    )
    sdls = [write_sdl(template, replace(spec(1), gpu=gpu), *rest) for template, gpu, *rest in choices]
    assert [verdict.get("faults") for verdict in judge_sdls(sdls)] == [None] * 128


def test_text_reaches_the_manifest_as_written():
    awkward = ["1e3", "0o7", "no", "a: b # c", '{"x": "${y}"}', "潮 🌊", "two\nlines"]
    template = NodeTemplate(preset="vllm", extra_args=awkward, env={"NOTE": "a=b: 'c'"}, secret_env=[])
    (verdict,) = judge_sdls([write_sdl(template, spec(1), 2500, "", ())])
    (service,) = verdict["manifest"][0]["services"]
    assert (service["command"][-len(awkward) :], service["env"][0]) == (awkward, "NOTE=a=b: 'c'")
    assert service["resources"]["gpu"]["attributes"] == [{"key": "vendor/nvidia/model/a100", "value": "true"}]


def test_the_validator_refuses_a_bad_sdl():
    sdl = json.loads(write_sdl(VLLM, spec(1), 2500, "", ()))
    del sdl["profiles"]["compute"]["node"]["resources"]["storage"]
    assert judge_sdls([json.dumps(sdl)])[0]["faults"]


@pytest.mark.parametrize(
    "exchange",
    [
        Exchange("POST", "/v1/leases", {}, {"data": {"leases": []}}, 400, {}),
        Exchange("GET", "/v1/bids", {"dseq": "abc"}, None, 200, {"data": []}),
        Exchange("DELETE", "/v1/deployments/{dseq}", {"dseq": "1"}, None, 200, {"data": {}}),
    ],
)
def test_the_openapi_check_refuses_bad_traffic(exchange):
    with pytest.raises(ValidationError):
        check_exchange(exchange)
