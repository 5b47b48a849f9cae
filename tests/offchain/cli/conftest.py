from pathlib import Path

import pytest

from tests.offchain.cli.support import terminal_on_anvil


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with terminal_on_anvil(tmp_path) as started:
        yield started


@pytest.fixture
def pool(terminal):
    """The admin holds every role, behind an hour's delay."""
    Path("tidegate.yaml").write_text("{roles: {admin_delay: 1h}, pools: [{model: m, terms: {base_price: $0.02}}]}")
    terminal.run("admin", "deploy")
    return terminal
