"""The simulated pool's memory: plain records, which compiled code and Python can both read."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from tidegate import scheduling

F = TypeVar("F", bound=Callable[..., Any])
Record = Any
Array = Any

NOBODY = -1
PROBE = -2
"""In a slot, in place of the index of some work."""
NEVER = np.inf
UNUSED, STARTING, ACTIVE, DRAINING = range(4)
FULL = 2**30
"""The routing load of a node that takes no requests."""
SUSPECT = 2**29
"""Added to the load of a node with a strike, which the gateway chooses only as a last resort."""

# How interactive requests reach a node.
SHARED_QUEUE, FAST_LANE, ON_CHAIN = range(3)


def compiled(function: F) -> F:
    """Nothing in the kernel allocates, and counting references would take most of its time."""
    return cast(F, numba.njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True)(function))  # type: ignore[call-overload]


def take_in(*functions: Callable[..., Any]) -> None:
    """Lets compiled code call these plain functions of the product, which stay as they are."""
    for function in functions:
        register_jitable(_nrt=False, error_model="numpy")(function)


def entry_point(function: F) -> F:
    """Callable from Python, and compiled once for each version of the kernel and of the rules that it takes in."""
    folders = (Path(__file__).parent, Path(scheduling.__file__).parent)
    sources = [folders[0] / f"{name}.py" for name in ("state", "node", "lanes", "probes", "engine")]
    sources += sorted(folders[1].glob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    # Numba names its cache after the function, and notices changes only to that function's own file.
    function.__qualname__ += f"_{digest[:12]}"
    return cast(F, numba.njit(_nrt=False, error_model="numpy", cache=True)(function))  # type: ignore[call-overload]


def _record(**fields: Any) -> Any:
    return np.dtype(list(fields.items()), align=True)


QUEUE = _record(head="i4", tail="i4", size="i4")
"""A list that is linked through its members' `next` fields."""

LIMITS = _record(slots="i8", reserved="i8", batch_quota="i8", interactive_weight="i8", batch_weight="i8")
"""Stands in for `scheduling.Limits`."""

WORK = _record(
    arrival="f8", queued="f8", started="f8", seconds="f4", time_limit="f4", next="i4", chunk="i4", setbacks="i4"
)
"""A request or a batch input. `queued` is when it reached its node; `started` is NEVER until it runs to the end.
`time_limit` is that of a request's claim."""

CHUNK = _record(
    arrival="f8", deadline="f8", time_limit="f8", expiry="f8",
    job="i4", first="i4", inputs="i4", unfinished="i4", attempts="i4", node="i4", next="i4",
)  # fmt: skip

SLOT = _record(ends="f8", work="i4", on_loan="?")

NODE = _record(
    state="i4", lease="i8", opened="f8", changes_at="f8", lifetime="f8", alarm="f8", sent_in_block="i8",
    running_interactive="i8", running_batch="i8", credit="i8", claim_credit="i8", passed_over="i8",
    chunks="i8", first_expiry="f8", timely=QUEUE, late=QUEUE, batch=QUEUE, load="f8", load_at="f8", mean_run="f8",
    next_probe="f8", probe_queued="f8", probe_yields="?", probe_runs="?", strikes="i8",
)  # fmt: skip
"""`probe_queued` is NEVER unless a probe waits for a slot."""

COUNTS = _record(
    node_seconds="f8", launches="i8", releases="i8", failures="i8", activations="i8", rebalances="i8",
    exchanges="i8", request_claims="i8", chunk_claims="i8",
)  # fmt: skip

POOL = _record(
    # Settings.
    route="i8", running=LIMITS, lending=LIMITS, holding=LIMITS, max_nodes="i8", max_changes="i8", max_retries="i8",
    max_recalls="i8", max_waiting="i8", has_batch="?", start_seconds="f8", start_deadline="f8", block_seconds="f8",
    wait_target="f8", patience="f8", probe_every="f8", probe_wait="f8", probe_seconds="f8", max_strikes="i8",
    requests="i8", report_from="f8", report_until="f8", step_seconds="f8", cancels_starts="?",
    # What changes.
    now="f8", next_request="i8", next_chunk="i8", next_block="f8", top="i8", soonest="i8", leases="i8", live="i8",
    ready="i8", open="i8", in_flight="i8", flight_seconds="f8", retry_chunks="i8", batch_changes="i8", dice="u8",
    waiting=QUEUE, unclaimed=QUEUE, counts=COUNTS,
)  # fmt: skip
"""A `wait_target` of 0 adapts."""


class World(NamedTuple):
    pool: Array
    """One POOL."""
    nodes: Array
    slots: Array
    """By node and slot."""
    due: Array
    """By node, the time of its next event."""
    load: Array
    """By node, its interactive requests, or FULL."""
    work: Array
    """Requests in order of arrival, then batch inputs."""
    chunks: Array
    job_inputs: Array
    """By job, the inputs that have never been claimed."""
    lifetimes: Array
    """By lease, round and round: how long its node runs before it fails. Negative if it never starts."""
    fleet: Array
    """Node-seconds in each step of time."""


@compiled
def push(queue: Record, members: Array, index: int) -> None:
    if queue.size:
        members[queue.tail].next = index
    else:
        queue.head = index
    members[index].next = NOBODY
    queue.tail = index
    queue.size += 1


@compiled
def push_front(queue: Record, members: Array, index: int) -> None:
    if not queue.size:
        queue.tail = index
    members[index].next = queue.head if queue.size else NOBODY
    queue.head = index
    queue.size += 1


@compiled
def pop(queue: Record, members: Array) -> int:
    index: int = queue.head
    queue.head = members[index].next
    queue.size -= 1
    return index
