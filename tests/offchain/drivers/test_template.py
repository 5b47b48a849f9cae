import pytest
from pydantic import ValidationError

from tests.offchain.drivers.support import API_KEY, spec
from tidegate.drivers import CannotDeliver, DriverConfigError, NodeTemplate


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


@pytest.mark.parametrize("model", ["--trust-remote-code", "a\nb", "a\0b", "$(HF_TOKEN)"])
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
        ({"image": "vllm/vllm-openai"}, "image"),
        ({"extra_args": ["hf_secret"]}, "needs a command"),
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


def test_the_vllm_preset_matches_slots_and_gpus_and_hands_on_the_token(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    template = NodeTemplate(preset="vllm", extra_args=["--max-model-len=8192"], resources={"gpus": 4})
    command, env = template.render_container(spec(1, model="org/model"))
    assert command == [
        *("vllm", "serve", "org/model", "--host=0.0.0.0", "--port=8000"),
        *("--max-num-seqs=2", "--tensor-parallel-size=4", "--max-model-len=8192"),
    ]
    assert env == {"HF_TOKEN": "hf_secret", "VLLM_API_KEY": API_KEY}
    assert template.render_container(spec(1), masked=True)[1] == {"HF_TOKEN": "***", "VLLM_API_KEY": "***"}
    assert NodeTemplate(**template.model_dump()) == template


def test_a_secret_can_come_from_a_file_or_be_absent(monkeypatch, tmp_path):
    template = NodeTemplate(api_key_env="KEY", secret_env=["NODE_TOKEN"])
    assert template.secrets() == {}
    monkeypatch.setenv("NODE_TOKEN_FILE", str(tmp_path / "hf_secret"))
    with pytest.raises(DriverConfigError, match="NODE_TOKEN_FILE names can't be read") as refusal:
        template.secrets()
    assert "hf_secret" not in str(refusal.value)
    (tmp_path / "hf_secret").write_text("from-a-file\n")
    assert template.secrets() == {"NODE_TOKEN": "from-a-file"}
