"""On the pure checks: no connection is made."""

import pytest

from tidegate.web.outbound import UnsafeUrl, UrlPolicy


@pytest.mark.parametrize(
    "url",
    [
        "http://keeper.example",
        "ftp://keeper.example",
        "https://",
        "https://user@keeper.example",
        "https://keeper.example/?x=1",
        "https://127.0.0.1",
        "https://10.0.0.1:8701",
        "https://169.254.169.254",
        "https://100.64.0.1",
        "https://0.0.0.0",
        "https://2130706433",
        "https://127.1",
        "https://224.0.0.1",
        "https://[::1]",
        "https://[fd00::1]",
        "https://[::ffff:10.0.0.1]",
        "https://[64:ff9b::a00:1]",
        "https://[2002:a00:1::]",
        "https://[bad",
    ],
)
def test_refused_by_default(url):
    with pytest.raises(UnsafeUrl):
        UrlPolicy().check(url)


@pytest.mark.parametrize("url", ["https://keeper.example/tidegate", "https://8.8.8.8:8701", "https://[2606:4700::1]"])
def test_public_https_passes(url):
    assert str(UrlPolicy().check(url)) == url


def test_each_allowance_opens_only_its_own_door():
    assert UrlPolicy(allow_http=True).check("http://keeper.example")
    assert UrlPolicy(allow_private=True).check("https://10.0.0.1")
    for policy in (UrlPolicy(allow_http=True), UrlPolicy(allow_private=True)):
        with pytest.raises(UnsafeUrl):
            policy.check("http://10.0.0.1")


def test_what_a_name_resolves_to_is_judged_too():
    with pytest.raises(UnsafeUrl, match="not a public address"):
        UrlPolicy().check_address("192.168.1.1")
