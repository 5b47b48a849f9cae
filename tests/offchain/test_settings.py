import json

import pytest
from eth_account import Account

from tidegate.chain.deployment import Deployment
from tidegate.chain.plan import plan_deployment
from tidegate.chain.signer import KeySigner, keystore_signer
from tidegate.errors import TidegateError
from tidegate.files import read_file
from tidegate.settings import Settings
from tidegate.units import Currency, parse_duration

ETH, USDC = Currency(), Currency(token="0x" + "11" * 20, symbol="USDC", decimals=6, dollars=1)
ADDRESS = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
CLEAN = f"roles:\n  admin: {ADDRESS}\npools:\n  - model: m\n    leasing:\n      term_seconds: 5m\n"


def read(tmp_path, content, model=Settings):
    path = tmp_path / "settings.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_file(path, model)


@pytest.mark.parametrize(
    ("currency", "text", "units"),
    [
        (ETH, "0.5 ether", 5 * 10**17),
        (ETH, " .5ETH ", 5 * 10**17),
        (ETH, "3 Gwei", 3 * 10**9),
        (ETH, "$3", 10**15),
        (ETH, "0", 0),
        (USDC, "1.20 usdc", 1_200_000),
        (USDC, "123456789012345678.000001 USDC", 123456789012345678000001),
    ],
)
def test_amounts(currency, text, units):
    assert currency.parse(text) == units
    assert currency.parse(currency.format(units)) == units


@pytest.mark.parametrize(
    ("currency", "text", "cause"),
    [
        (ETH, "5", "needs one of the units"),
        (ETH, "1,000 ether", "not an amount"),
        (ETH, "-1 ether", "not an amount"),
        (USDC, "1 ether", "needs one of the units usdc"),
        (USDC, "0.0000001 USDC", "finer than"),
        (Currency(symbol="POL", dollars=None), "$1", "set currency.dollars"),
    ],
)
def test_an_unclear_amount_is_refused(currency, text, cause):
    with pytest.raises(TidegateError, match=cause):
        currency.parse(text)


@pytest.mark.parametrize(("text", "seconds"), [(90, 90), ("10m", 600), ("1 Hour 30 min", 5400), ("1.5d", 129_600)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "1h30", "-5s", "0.5s", "3 months"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(TidegateError):
        parse_duration(text)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# My pool\n---\n\n" + CLEAN + "registry:\n",
        CLEAN.replace(ADDRESS, ADDRESS.lower()).replace("5m", "300"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("term_seconds", "term_secs"), "pools.0.leasing.term_secs: unknown key"),
        (CLEAN + "pools: []\n", "line 7: pools is set twice"),
        (CLEAN.replace("f39F", "f39f"), "fails its checksum"),
        (CLEAN.replace("  admin", "\tadmin"), "line 2"),
        (CLEAN + "  - model: m\n", "two pools serve the same model"),
        (CLEAN + "    intake: {request_lifetime: 10m}\n", "longer than leasing.start_seconds"),
        ("[" * 100_000, "nested too deeply"),
        ("#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_in_a_file_is_named(tmp_path, content, cause):
    with pytest.raises(TidegateError, match=cause):
        read(tmp_path, content)


def test_a_key_pasted_as_an_address_is_not_repeated(tmp_path):
    with pytest.raises(TidegateError) as raised:
        read(tmp_path, CLEAN.replace(ADDRESS, "0x" + "ab" * 32))
    assert "abab" not in str(raised.value)


def test_what_a_file_sets_wins_over_its_preset(tmp_path):
    (pool,) = read(tmp_path, "pools: [{model: m, preset: threshold, scaling: {up_above: 80}}]").pools
    assert (pool.scaling.up_above, pool.scaling.down_below, pool.window.bucket_count) == (80, 10, 12)


def test_a_deployment_file_reads_back_whole_and_a_live_one_is_never_replaced(tmp_path):
    deployment = plan_deployment(read(tmp_path, CLEAN), USDC, ADDRESS, 0, 8453).deployment
    path = tmp_path / "deployment.json"
    deployment.save(path)
    assert Deployment.load(path).model_dump() == deployment.model_dump()
    with pytest.raises(TidegateError, match="live deployment"):
        Deployment.require_writable(path)

    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(TidegateError, match="reads format 1, not 2"):
        Deployment.load(path)


def test_an_ape_keystore_signs(tmp_path, monkeypatch):
    monkeypatch.setenv("APE_DATA_FOLDER", str(tmp_path))
    (tmp_path / "accounts").mkdir()
    (tmp_path / "accounts/hot.json").write_text(json.dumps(Account.encrypt(b"\1" * 32, "right", iterations=16)))
    assert keystore_signer("hot", lambda: "right").address == KeySigner("01" * 32).address
    with pytest.raises(TidegateError, match="is the passphrase right"):
        keystore_signer("hot", lambda: "wrong")
    with pytest.raises(TidegateError, match="has hot"):
        keystore_signer("cold", lambda: "right")
