from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tidegate.cli import main
from tidegate.errors import TidegateError
from tidegate.gateway.keys import ApiKey
from tidegate.gateway.program import _link_fallbacks, _sole_user_of

KEY = ApiKey(7, bytes(range(32)))


def test_a_key_reads_back_and_keeps_its_secret_out_of_messages():
    assert ApiKey.parse(KEY.text) == KEY
    assert [ApiKey.parse(text) for text in ("", KEY.text[:-1], KEY.text + "\n", "tg-٧" + KEY.text[4:])] == [None] * 4  # noqa: RUF001
    assert repr(KEY) == "ApiKey(channel=7)"
    result = CliRunner().invoke(main, ["key", "show", KEY.text])
    assert "the number in the middle" in result.output
    assert KEY.secret.hex() not in result.output


@pytest.mark.parametrize(
    ("fallbacks", "message"),
    [
        ({"large": "smal"}, "no pool serves 'smal'"),
        ({"large": "large"}, "stand in"),
        ({"large": "vectors"}, "stand in"),
    ],
)
def test_a_fallback_that_could_not_work_is_refused(fallbacks, message):
    pools = {"large": SimpleNamespace(api="chat"), "vectors": SimpleNamespace(api="embeddings")}
    with pytest.raises(TidegateError, match=message):
        _link_fallbacks(pools, fallbacks)


def test_two_gateways_cannot_share_a_database(tmp_path):
    path = tmp_path / "gateway.sqlite"
    with _sole_user_of(path), pytest.raises(TidegateError, match="another gateway"), _sole_user_of(path):
        pass
