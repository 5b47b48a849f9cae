"""Runs each node as a process on this machine, or hands out servers that already run."""

import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Self

from filelock import AsyncFileLock
from pydantic import BaseModel, Field, HttpUrl, StringConstraints, ValidationError, model_validator

from tidegate.drivers.api import BareUrl, is_exposed
from tidegate.drivers.credentials import scrub
from tidegate.drivers.loading import DriverOptions
from tidegate.drivers.process_group import ProcessGroup, spawn
from tidegate.drivers.protocol import CannotDeliver, DriverConfigError, DriverError, Node, NodeSpec, NodeState, NodeTag
from tidegate.drivers.template import NodeTemplate, VariableName

INHERITED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "CUDA_HOME", "CUDA_VISIBLE_DEVICES"),
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE"),
)
"""All that a node sees of the keeper's environment, besides `pass_env`."""

MAX_LOG_BYTES = 16 * 2**20
_LOG_KEPT_BYTES = 2**16
_DETAIL_CHARACTERS = 2000
_LOCK_TIMEOUT = 30.0
_HOST = "127.0.0.1"
_GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "tidegate", "nodes")


def _server_root(url: HttpUrl) -> str:
    return str(url).rstrip("/").removesuffix("/v1")


class LocalOptions(DriverOptions):
    state_dir: Path = Field(default_factory=_default_state_dir)
    """Holds each node's record and log. Keepers that share it never hand out the same GPU or server."""
    gpus: tuple[Annotated[str, StringConstraints(pattern=r"^[\w/-]+$")], ...] = ()
    """Indices or UUIDs; each node gets one. Without any, nodes are neither limited nor kept apart."""
    attach: tuple[BareUrl, ...] = ()
    """Running servers to hand out, one per node, instead of starting any. They must not ask for a key."""
    allow_plain_http: bool = False
    """Allows attaching to another machine without TLS, which exposes prompts to the network."""
    pass_env: tuple[VariableName, ...] = ()
    """Further variables that nodes inherit, such as HF_TOKEN."""
    stop_timeout: float = Field(default=10.0, ge=0, le=600)
    """Seconds between SIGTERM and SIGKILL."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.gpus and self.attach:
            raise ValueError("set gpus or attach, not both: an attached server has chosen its GPU")
        if len(set(self.gpus)) < len(self.gpus) or len(set(map(_server_root, self.attach))) < len(self.attach):
            raise ValueError("a GPU or a server is listed twice")
        if not self.allow_plain_http and any(map(is_exposed, self.attach)):
            raise ValueError("attaching to another machine takes https, or allow_plain_http")
        return self


class _Record(BaseModel):
    url: str
    group: ProcessGroup | None = None
    """None for an attached server."""
    gpu: str | None = None
    api_key: str = Field(default="", repr=False)
    """Kept only to strike it from the log's tail."""


class LocalDriver:
    """Nodes are recorded on disk and outlive the keeper, so that the next keeper adopts them.

    A node runs as the keeper's user: the environment is filtered, but this is no sandbox.
    """

    Options = LocalOptions

    def __init__(self, options: LocalOptions, template: NodeTemplate) -> None:
        if not template.command and not options.attach:
            raise DriverConfigError("driver 'local' needs a command in the template, or servers in attach")
        if options.gpus and _GPU_VARIABLE in template.env:
            raise DriverConfigError(f"the template must not set {_GPU_VARIABLE} when gpus is set")
        if options.gpus and template.resources.gpus > 1:
            raise DriverConfigError("driver 'local' gives each node one of its gpus, so resources.gpus must be 1")
        self._options = options
        self._template = template
        self.directory = _private_directory(options.state_dir)
        self._children: dict[ProcessGroup, subprocess.Popen[bytes]] = {}

    async def start(self, spec: NodeSpec) -> None:
        async with self._locked():
            tags = self._tags()
            if spec.tag in tags:
                return
            records = [record for tag in tags if (record := self._read(tag))]
            urls = {record.url for record in records}
            if self._options.attach:
                servers = [_server_root(url) for url in self._options.attach]
                self._write(spec.tag, _Record(url=_first_free("attached server", servers, urls)))
            else:
                gpus, taken = self._options.gpus, {record.gpu for record in records if record.gpu}
                self._launch(spec, _free_port(urls), _first_free("GPU", gpus, taken) if gpus else None)

    async def renew(self, spec: NodeSpec) -> None:
        """A local node runs up no bill, so it has no expiry to move."""

    async def stop(self, tag: NodeTag) -> None:
        with _as_driver_error():
            record = self._read(tag)
            if record and record.group:
                await record.group.end(self._log_path(tag), self._options.stop_timeout)
                if child := self._children.pop(record.group, None):
                    child.wait()
        async with self._locked():
            if self._read(tag) == record:  # otherwise the tag was started anew while the old node ended
                self._log_path(tag).unlink(missing_ok=True)
                self._record_path(tag).unlink(missing_ok=True)

    async def list(self, scope: str) -> Sequence[Node]:
        async with self._locked():
            return [self._describe(tag) for tag in self._tags() if tag.scope == scope]

    def preview(self, spec: NodeSpec) -> str:
        if self._options.attach:
            return f"Nothing is started. The lease gets a free one of: {', '.join(map(str, self._options.attach))}"
        command, env = self._template.render(spec, _HOST, _free_port(set()), masked=True)
        if self._options.gpus:
            env[_GPU_VARIABLE] = self._options.gpus[0]
        return shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *command])

    async def check(self) -> str:
        if self._options.attach:
            return f"{len(self._options.attach)} servers to attach to, which were not contacted"
        return f"nodes run {_find_program(self._template.command[0], self._template.env.get('PATH'))}"

    async def close(self) -> None:
        """There is no connection to release."""

    def pid(self, tag: NodeTag) -> int | None:
        """The id of the node's process and of its group. None if it is unknown, dead or attached."""
        with _as_driver_error():
            record = self._read(tag)
            return record.group.pid if record and record.group and record.group.leader_runs() else None

    def _launch(self, spec: NodeSpec, port: int, gpu: str | None) -> None:
        command, template_env = self._template.render(spec, _HOST, port)
        env = _inherit([*INHERITED_VARIABLES, *self._options.pass_env]) | template_env
        if gpu is not None:
            env[_GPU_VARIABLE] = gpu
        _find_program(command[0], env.get("PATH"))

        def record(group: ProcessGroup) -> None:
            self._write(spec.tag, _Record(url=_local_url(port), group=group, gpu=gpu, api_key=spec.api_key))

        group, child = spawn(command, env, self._log_path(spec.tag), record)
        self._children[group] = child

    def _describe(self, tag: NodeTag) -> Node:
        record = self._read(tag)
        if record is None:
            return Node(tag, NodeState.FAILED, None, f"its record {self._record_path(tag)} is damaged")
        if record.group is None:
            return Node(tag, NodeState.RUNNING, record.url, "attached")
        if record.group.leader_runs():
            _trim_log(self._log_path(tag))
            return Node(tag, NodeState.RUNNING, record.url)
        tail = _log_tail(self._log_path(tag)).decode(errors="replace")
        secrets = _inherit(self._options.pass_env) | self._template.secrets()
        tail = scrub(tail, [record.api_key, *secrets.values()])
        detail = f"{self._cause_of_death(record.group)}\n{tail[-_DETAIL_CHARACTERS:]}"
        return Node(tag, NodeState.FAILED, None, detail.strip())

    def _cause_of_death(self, group: ProcessGroup) -> str:
        if group not in self._children:
            return "the process ended"  # only its parent learns the status
        status = self._children[group].wait()
        return f"killed by signal {-status}" if status < 0 else f"exited with status {status}"

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Keeps other keepers out. Nothing awaits under it, so a cancelled start is never half done."""
        with _as_driver_error():
            async with AsyncFileLock(self.directory / "lock", timeout=_LOCK_TIMEOUT, run_in_executor=False):
                yield

    def _tags(self) -> Sequence[NodeTag]:
        return sorted(tag for path in self.directory.glob("*.json") if (tag := NodeTag.parse(path.stem)))

    def _read(self, tag: NodeTag) -> _Record | None:
        try:
            return _Record.model_validate_json(self._record_path(tag).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def _write(self, tag: NodeTag, record: _Record) -> None:
        draft = self.directory / "draft"
        draft.write_text(record.model_dump_json(), encoding="utf-8")
        draft.replace(self._record_path(tag))

    def _record_path(self, tag: NodeTag) -> Path:
        return self.directory / f"{tag}.json"

    def _log_path(self, tag: NodeTag) -> Path:
        return self.directory / f"{tag}.log"


@contextmanager
def _as_driver_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DriverError(f"driver 'local': {error}") from error


def _private_directory(state_dir: Path) -> Path:
    """A folder that only this user can enter, since its records say which processes get killed."""
    try:
        directory = state_dir.expanduser().resolve() / "local"
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except (OSError, RuntimeError) as error:
        raise DriverConfigError(f"driver 'local': state_dir is unusable: {error}") from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise DriverConfigError(f"driver 'local': {directory} must belong to this user and have mode 700")
    return directory


def _inherit(names: Sequence[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _find_program(name: str, path: str | None) -> str:
    if found := shutil.which(name, path=path):
        return found
    raise CannotDeliver(f"the template's program {name!r} is missing or not executable")


def _first_free(kind: str, candidates: Sequence[str], taken: set[str]) -> str:
    for candidate in candidates:
        if candidate not in taken:
            return candidate
    raise CannotDeliver(f"no {kind} is free: all {len(candidates)} are in use")


def _local_url(port: int) -> str:
    return f"http://{_HOST}:{port}"


def _free_port(taken_urls: set[str]) -> int:
    """The system does not know of a port given to a node that has yet to bind it, so those are skipped."""
    for _ in range(100):
        with socket.socket() as probe:
            probe.bind((_HOST, 0))
            port: int = probe.getsockname()[1]
        if _local_url(port) not in taken_urls:
            return port
    raise DriverError("driver 'local': no loopback port is free")


def _log_tail(log: Path) -> bytes:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LOG_KEPT_BYTES))
            return file.read(_LOG_KEPT_BYTES)
    except FileNotFoundError:
        return b""


def _trim_log(log: Path) -> None:
    """Cut a long log back to its tail. The node appends, so it carries on from the new end."""
    with suppress(FileNotFoundError):
        if log.stat().st_size > MAX_LOG_BYTES:
            log.write_bytes(_log_tail(log))
