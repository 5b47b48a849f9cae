"""Naming an account under `ape run`."""

import pytest

from tidegate.errors import TidegateError


@pytest.mark.parametrize("alias", ["0x" + "5a" * 32, ""])
def test_an_unknown_alias_gets_a_remedy_and_is_not_repeated(alias):
    from tidegate.chain.ape_account import ApeSigner  # Importing Ape takes seconds, which collection need not pay.

    with pytest.raises(TidegateError, match=r"^no such Ape account; `ape accounts list` shows them$"):
        ApeSigner.load(alias)
