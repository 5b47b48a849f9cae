import os
import shutil

import pytest

from tests.e2e.support import ROOT
from tidegate.client import Inference, NotAnswered
from tidegate.devnet.presets import LocalProvider, quick_pool
from tidegate.devnet.stack import local_stack
from tidegate.drivers import NodeTemplate
from tidegate.files import read_file
from tidegate.settings import Settings

pytestmark = pytest.mark.real_model


def question(text, max_tokens):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens, "temperature": 0}
    return Inference.check("/v1/chat/completions", body)


async def test_llama_cpp_answers_through_the_whole_loop(local):
    server = shutil.which(os.environ["TIDEGATE_LLAMA_SERVER"])
    assert server, "install llama.cpp, or set TIDEGATE_LLAMA_SERVER to its llama-server"
    example = read_file(ROOT / "examples/llama-cpp.yaml", NodeTemplate)
    paths = {"llama-server": server, "smollm2.gguf": os.environ["TIDEGATE_REAL_MODEL"]}
    command = [paths.get(word, word) for word in example.command]
    node = example.model_copy(update={"command": [*command, "--threads", "1"]})
    settings, providers = Settings(pools=[quick_pool("smollm2")]), [LocalProvider("provider", "$1", capacity=1)]
    await local.account("client")

    async with local_stack(local, settings, providers, node) as stack, stack.client("client") as client:
        answer = await client.ask(question("What is the capital of France?", 16))
        assert "Paris" in answer.text

        cut_short = await client.ask(question("Write a long story about the sea.", 5))
        assert cut_short.body["usage"]["completion_tokens"] == 5

        with pytest.raises(NotAnswered, match=r"refused.*context"):
            await client.ask(question("sea " * 20_000, 5))
