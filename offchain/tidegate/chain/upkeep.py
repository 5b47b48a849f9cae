"""The calls that anyone may make, and that keep a pool moving. Keepers and monitors both make them."""

import logging

from tidegate.chain.abi import Call, Reverted
from tidegate.chain.enums import State
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView

log = logging.getLogger(__name__)

TICKETS_PER_CALL = 64
INLINE_TICKETS_PER_CALL = 4
"""Each may run a callback of a million gas."""
LEASES_PER_CALL = 32


async def upkeep(view: PoolView, sender: Sender) -> None:
    """Each call is simulated first, and sent only if it would change something."""
    queue, allocator, now = view.pool.queue, view.pool.allocator, view.now()

    async def send_if_useful(call: Call) -> bool:
        useful: bool = await sender.simulate(call) != 0
        if useful:
            await view.reach((await sender.send(call, spare_gas=300_000)).block)
        return useful

    over = [i for i, lease in view.leases.items() if lease.expiry < now or lease.state == State.DRAINING]
    for start in range(0, len(over), LEASES_PER_CALL):
        await send_if_useful(allocator.release(over[start : start + LEASES_PER_CALL]))
    while await send_if_useful(allocator.rebalance()):
        pass

    due = [
        ticket
        for ticket in view.book.tickets.values()
        if ((ticket.expiry < now or ticket.lease not in view.leases) if ticket.lease else ticket.deadline < now)
    ]
    for inline, size in ((False, TICKETS_PER_CALL), (True, INLINE_TICKETS_PER_CALL)):
        ids = [ticket.id for ticket in due if (ticket.prompt is not None) == inline]
        for start in range(0, len(ids), size):
            await send_if_useful(queue.expire(ids[start : start + size]))

    for job_id, job in list(view.book.jobs.items()):
        if job.unclaimed and job.template.deadline < now:
            try:
                await sender.send(queue.close_job(job_id))
            except Reverted as error:
                log.debug("job %d needs no closing: %s", job_id, error)
