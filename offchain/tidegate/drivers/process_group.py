"""A process group that outlives the program that started it, and that a later one can find and end."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# The command runs only once a line arrives. If its starter dies first, the pipe closes and nothing runs.
_GATE = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "tidegate-node")
_KILL_TIMEOUT = 10.0
_POLL_INTERVAL = 0.02


@dataclass(frozen=True)
class ProcessGroup:
    pid: int
    """The leader's process id, which is also the group's."""
    birth: str
    """Tells the leader from any later process with the same id."""

    def leader_runs(self) -> bool:
        return _birth(self.pid) == self.birth and _runs(self.pid)

    async def end(self, log: Path, grace: float) -> None:
        """Send SIGTERM, and SIGKILL after `grace` seconds. Raises `TimeoutError` if that fails too."""
        if not self._still_ours(log):
            return
        for ending, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, _KILL_TIMEOUT)):
            # macOS answers "not permitted" for a group of zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, ending)
                os.killpg(self.pid, signal.SIGCONT)  # a suspended process would not act on SIGTERM
            deadline = time.monotonic() + patience
            while self._has_members() and time.monotonic() < deadline:  # noqa: ASYNC110 - no event exists
                await asyncio.sleep(_POLL_INTERVAL)
            if not self._has_members():
                return
        raise TimeoutError(f"process group {self.pid} still runs after SIGKILL")

    def _still_ours(self, log: Path) -> bool:
        if (birth := _birth(self.pid)) is not None:
            return birth == self.birth
        # A group without a leader may be the leader's orphans, or a stranger's that reused the id.
        # Only the former hold the lock that came with their standard output.
        try:
            with log.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _has_members(self) -> bool:
        for pid in psutil.pids():
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(pid) == self.pid and _runs(pid):
                    return True
        return False


def spawn(
    command: Sequence[str], env: Mapping[str, str], log: Path, record: Callable[[ProcessGroup], None]
) -> tuple[ProcessGroup, subprocess.Popen[bytes]]:
    """Run `command` in a new group with its output in `log`, but only after `record` has returned.

    So no process runs unrecorded, at whatever moment the caller is killed.
    """
    log.unlink(missing_ok=True)
    with log.open("ab") as output:
        fcntl.flock(output, fcntl.LOCK_EX)
        child = subprocess.Popen(
            [*_GATE, *command],
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            bufsize=0,
            start_new_session=True,
        )
    assert child.stdin is not None
    try:
        with child.stdin as gate:
            group = ProcessGroup(child.pid, _birth(child.pid) or "")
            record(group)
            gate.write(b"\n")
    finally:
        threading.Thread(target=child.wait, name=f"reap-{child.pid}", daemon=True).start()
    return group, child


def _birth(pid: int) -> str | None:
    try:
        if sys.platform != "linux":
            return str(psutil.Process(pid).create_time())
        # On Linux psutil's creation time moves when the clock is set; ticks since boot do not.
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
    except (psutil.Error, FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}+{int(ticks)}"


def _runs(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # A process shows as a zombie while its other threads still hold its port and its GPU.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
