"""Checks against the platforms' own files and programs, which `make test-platforms` sets up."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest
from openapi_schema_validator import OAS30Validator

ROOT = Path(__file__).resolve().parents[2]

_VALIDATE_SDLS = """
import { readFileSync } from "node:fs";
import { generateManifest, manifestToSortedJSON, yaml } from "@akashnetwork/chain-sdk";
const results = JSON.parse(readFileSync(0, "utf8")).map((sdl) => generateManifest(yaml.raw(sdl)));
const report = (r) => r.ok ? { manifest: JSON.parse(manifestToSortedJSON(r.value.groups)) } : { faults: r.value };
console.log(JSON.stringify(results.map(report)));
"""
_verdicts = {}


def read_spec(name):
    folder = os.environ.get("TIDEGATE_SPECS")
    if not folder or not Path(folder, name).is_file():
        pytest.fail(f"{name} is missing; run `make test-platforms SPECS=folder`", pytrace=False)
    return Path(folder, name).read_text("utf-8")


def judge_sdls(sdls):
    """For each SDL, Akash's validator gives either its `manifest` or its `faults`."""
    if new := list(set(sdls) - _verdicts.keys()):
        command, folder = ["node", "--input-type=module", "--eval", _VALIDATE_SDLS], ROOT / ".build" / "akash"
        done = subprocess.run(command, cwd=folder, input=json.dumps(new), text=True, stdout=subprocess.PIPE, check=True)
        _verdicts.update(zip(new, json.loads(done.stdout), strict=True))
    return [_verdicts[sdl] for sdl in sdls]


def _schema(part):
    return part["content"]["application/json"]["schema"]


@cache
def _console_paths():
    """Console's OpenAPI file, with its broken pattern mended and two later changes to its requests."""
    paths = json.loads(read_spec("akash-console-openapi.json").replace('"^d+$"', '"^[0-9]+$"'))["paths"]
    _schema(paths["/v1/leases"]["post"]["requestBody"])["required"].remove("manifest")
    settings = _schema(paths["/v2/deployment-settings/{dseq}"]["patch"]["requestBody"])["properties"]["data"]
    settings["properties"]["runtimeLimitHours"] = {"type": "integer", "minimum": 1, "maximum": 8760}
    settings["required"] = ["runtimeLimitHours"]
    return paths


def check_exchange(exchange):
    """The file lists no errors for these calls, so a refusal's body goes unchecked."""
    operation = _console_paths()[exchange.route][exchange.method.lower()]
    declared = {parameter["name"]: parameter for parameter in operation.get("parameters", [])}
    assert (
        {name for name in declared if declared[name].get("required")} <= exchange.parameters.keys() <= declared.keys()
    )
    for name, text in exchange.parameters.items():
        schema = declared[name]["schema"]
        OAS30Validator(schema).validate(float(text) if schema["type"] == "number" else text)
    if exchange.body is not None or "requestBody" in operation:
        OAS30Validator(_schema(operation["requestBody"])).validate(exchange.body)
    if exchange.status < 300:
        OAS30Validator(_schema(operation["responses"][str(exchange.status)])).validate(exchange.reply)


def check_console(console):
    for exchange in console.traffic:
        check_exchange(exchange)
    sdls = [exchange.body["data"]["sdl"] for exchange in console.calls("POST", "/v1/deployments")]
    assert [verdict["faults"] for verdict in judge_sdls(sdls) if "faults" in verdict] == []
