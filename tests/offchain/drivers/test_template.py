import pytest
from pydantic import ValidationError

from tests.offchain.drivers.platforms import API_KEY, spec
from tidegate.drivers import CannotDeliver, NodeTemplate


def render(*command, model="llama", env=None):
    template = NodeTemplate(command=command, env=env or {}, api_key_env="KEY")
    return template.render(spec(1, model=model), "127.0.0.1", 8000)


def test_fills_the_command_and_environment_and_keeps_the_key_off_the_command():
    assert render("serve", "{model}", "--at={host}:{port}", 4096, env={"SLOTS": "{slots}"}) == (
        ["serve", "llama", "--at=127.0.0.1:8000", "4096"],
        {"SLOTS": "2", "KEY": API_KEY},
    )


@pytest.mark.parametrize("argument", ['{"rope": {"factor": 2}}', "${port}", "{{model}}", "{}"])
def test_other_braces_pass_through(argument):
    assert render(argument)[0] == [argument]


def test_a_model_name_is_not_filled_in_again():
    assert render("{model}", model=r"{port}\1")[0] == [r"{port}\1"]


@pytest.mark.parametrize("model", ["--trust-remote-code", "a\nb", "a\0b"])
def test_a_model_name_cannot_be_an_option_or_hold_control_characters(model):
    with pytest.raises(CannotDeliver, match="not a usable model name"):
        render("{model}", model=model)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": ["{api_key}"]}, "unknown placeholder {api_key}"),
        ({"env": {"A": "hf_secret {prot}"}}, "unknown placeholder {prot}"),
        ({"env": {"KEY": "hf_secret"}}, "must not set KEY"),
        ({"env": {"A=B": "hf_secret"}}, "should match pattern"),
        ({"command": "serve hf_secret"}, "valid list"),
        ({"command": ["hf_secret\0"]}, "NUL character"),
        ({"comand": ["hf_secret"]}, "comand"),
    ],
)
def test_faults_are_named_without_quoting_values(fields, cause):
    with pytest.raises(ValidationError, match=cause) as refusal:
        NodeTemplate(api_key_env="KEY", **fields)
    assert "hf_secret" not in str(refusal.value)


def test_secrets_stay_out_of_reprs():
    assert "hf_secret" not in repr(NodeTemplate(env={"HF_TOKEN": "hf_secret"}, api_key_env="KEY"))
    assert API_KEY not in repr(spec(1))
