"""These tests run in the flood benchmark's virtual time, so they can assert exact moments."""

import asyncio
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from tidegate.scheduling import SlotScheduler

# Loaded by path, because a dependency installs a top-level package that is also named `benchmarks`.
FLOOD = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "flood.py")))


def pytest_asyncio_loop_factories():
    return {"virtual": FLOOD.VirtualTimeLoop}


@pytest.fixture(scope="session")
def flood():
    return FLOOD


class Node:
    """A scheduler whose work is a sleep, with a record of when each attempt started."""

    def __init__(self, limits, **settings):
        self.scheduler = SlotScheduler(limits, **settings)
        self.starts = []
        self.tasks = {}

    def submit(self, lane, name, seconds=1, *, at=0, **options):
        async def work():
            self.starts.append((name, round(asyncio.get_running_loop().time(), 6)))
            return await asyncio.sleep(seconds, name)

        async def submit_later():
            await asyncio.sleep(at)
            return await self.scheduler.run(lane, work, task_id=name, **options)

        self.tasks[name] = asyncio.create_task(submit_later())
        return self.tasks[name]

    async def finish(self):
        await asyncio.gather(*self.tasks.values())

    def started(self, name):
        return [time for started, time in self.starts if started == name]

    @property
    def order(self):
        return [name for name, _ in self.starts]


@pytest.fixture
def make_node():
    return Node
