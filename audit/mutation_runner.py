"""A pytest plugin that runs the collected tests against each mutant, in one process."""

import hashlib
import json
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time
from typing import Any, cast

import pytest
from _pytest.runner import runtestprotocol

from audit.mutation_build import FIRST_SWITCH, Build
from audit.mutation_operators import Site
from tests.harness import RevmChain, use_bytecode
from tests.harness.compiler import ROOT
from tidegate.chain.abi import Codec

CACHE = ROOT / ".build" / "mutation.json"
SHARED_BY_TESTS = (
    "tests/harness/**/*.py",
    "tests/harness/**/*.sol",
    "offchain/tidegate/settings.py",
    "offchain/tidegate/chain/abi.py",
    "offchain/tidegate/chain/plan.py",
    "tests/contracts/conftest.py",
    "tests/contracts/support.py",
    "audit/mutation_runner.py",
)


def remembered(method: Callable[[Codec, Any], Any]) -> Callable[[Codec, Any], Any]:
    """Tests make the same calls for each mutant, and encoding one takes longer than running it."""
    results: dict[tuple[Codec, str], Any] = {}

    def recall(codec: Codec, argument: Any) -> Any:
        key = (codec, repr(argument))
        if key not in results:
            if len(results) > 200_000:
                results.clear()
            results[key] = method(codec, argument)
        return results[key]

    return recall


class Runner:
    """Fills `killers` with the test that fails on each mutant whose name holds `only`, or None if all pass."""

    def __init__(self, build: Build, only: str) -> None:
        self.killers: dict[str, str | None] = {}
        self.tests = self.timed_out = 0
        self._build, self._only = build, only
        self._switch: tuple[str, int] | None = None
        self._chains: list[RevmChain] = []
        self._reaching: dict[int, list[pytest.Item]] = defaultdict(list)
        self._cost: dict[pytest.Item, float] = {}
        self._kills: dict[str | int, Counter[pytest.Item]] = defaultdict(Counter)
        self._versions: dict[Path, str] = {}
        self._cache = json.loads(CACHE.read_bytes()) if CACHE.exists() else {}
        for name, contract in build.contracts.items():
            use_bytecode(name, **contract)
        self._patches = pytest.MonkeyPatch()
        self._patches.setattr(RevmChain, "on_create", self._adopt)
        self._patches.setattr(Codec, "encode", remembered(Codec.encode))
        self._patches.setattr(Codec, "decode", remembered(Codec.decode))

    def pytest_unconfigure(self) -> None:
        self._patches.undo()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Failed("the tests could not be collected")
        self._version_tests(session.items)
        self._survey(session)
        try:
            for number, site in enumerate(self._build.sites):
                for choice, mutant in enumerate(site.mutants, 1):
                    if self._only in mutant.name:
                        self._switch = (f"0x{FIRST_SWITCH + number:040x}", choice)
                        self.killers[mutant.name] = self._judge(mutant.name, number, site)
                        # Ends the session's fixtures, so that the next mutant gets a deployment of its own.
                        session._setupstate.teardown_exact(None)
        finally:
            CACHE.write_text(json.dumps(self._cache))
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport | None:
        """Spares a mutant's failure the traceback, which takes longer than the test."""
        if self._switch is None or call.excinfo is None:
            return None
        return pytest.TestReport(item.nodeid, item.location, {}, "failed", None, "call")

    def _adopt(self, chain: RevmChain) -> None:
        if self._switch:
            chain.evm.set_balance(*self._switch)
        else:
            self._chains.append(chain)

    def _version_tests(self, items: list[pytest.Item]) -> None:
        """A verdict is reused only while the build, the test's file and what tests share are all unchanged."""
        shared = json.dumps(self._build.contracts).encode()
        shared += b"".join(path.read_bytes() for pattern in SHARED_BY_TESTS for path in sorted(ROOT.glob(pattern)))
        digest = hashlib.sha256(shared).digest()
        for path in {item.path for item in items}:
            self._versions[path] = hashlib.sha256(digest + path.read_bytes()).hexdigest()[:16]

    def _survey(self, session: pytest.Session) -> None:
        """Runs every test with all switches off. Each must pass, or its failures would prove nothing.

        Each test gets new fixtures here, so that its chains show the sites that it alone reaches.
        """
        for item in session.items:
            started = process_time()
            for report in runtestprotocol(item, log=False):
                if not report.passed:
                    raise session.Failed(f"{item.nodeid} fails with no mutant:\n{report.longreprtext}")
            self._cost[item] = process_time() - started
            read = {int(address, 16) - FIRST_SWITCH for chain in self._chains for address in chain.evm.db_accounts}
            self._chains.clear()
            for number in read.intersection(range(len(self._build.sites))):
                self._reaching[number].append(item)
        self.tests = len(session.items)

    def _judge(self, name: str, number: int, site: Site) -> str | None:
        known = self._cache.get(name, {})
        for item in self._likeliest_first(number, site, known.get("killer")):
            version = self._versions[item.path]
            if version in known.get("passed", ()):
                continue
            cached = (known.get("killer"), known.get("version")) == (item.nodeid, version)
            if cached or self._fails(item):
                self._kills[number][item] += 1
                self._kills[site.function][item] += 1
                self._cache[name] = {"killer": item.nodeid, "version": version}
                return item.nodeid
        self._cache[name] = {"passed": list(self._versions.values())}
        print(f"survived: {name}", flush=True)
        return None

    def _fails(self, item: pytest.Item) -> bool:
        """A mutant can make a test loop for ever, so far too much processor time is a failure too."""
        signal.signal(signal.SIGVTALRM, self._time_out)
        signal.setitimer(signal.ITIMER_VIRTUAL, 10 + 20 * self._cost[item])
        try:
            # Naming the session as what runs next keeps its fixtures, and so its deployments, and nothing else.
            reports = runtestprotocol(item, log=False, nextitem=cast(pytest.Item, item.session))
            return any(report.failed for report in reports)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _time_out(self, *_: object) -> None:
        self.timed_out += 1
        raise TimeoutError

    def _likeliest_first(self, number: int, site: Site, last_killer: str | None) -> Iterator[pytest.Item]:
        """Tests that killed its neighbours, then the files in turn, since a file's tests tend to be alike."""
        turns: Counter[Path] = Counter()

        def promise(item: pytest.Item) -> tuple[bool, int, int, int]:
            turns[item.path] += 1
            neighbours = -self._kills[number][item], -self._kills[site.function][item]
            return (item.nodeid != last_killer, *neighbours, turns[item.path])

        return iter(sorted(sorted(self._reaching[number], key=self._cost.__getitem__), key=promise))
