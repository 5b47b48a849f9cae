"""The queue's open tickets and jobs, as its events tell them. Does no I/O."""

from dataclasses import dataclass, replace

from tidegate.chain.abi import Event

CHUNK_BITS = 40
EVENTS = ("Submitted", "InputPublished", "JobSubmitted", "JobClosed", "Claimed", "Lapsed", "Ended")


def chunk_id(job: int, chunk: int) -> int:
    return job << CHUNK_BITS | chunk


def job_of(ticket_id: int) -> int:
    """0 for an interactive request."""
    return ticket_id >> CHUNK_BITS


def chunk_indices(ticket_id: int, chunk_size: int, inputs: int) -> range:
    """The places in its job of a chunk's inputs."""
    first = (ticket_id & (1 << CHUNK_BITS) - 1) * chunk_size
    return range(first, min(first + chunk_size, inputs))


@dataclass(slots=True)
class Ticket:
    id: int
    payer: str
    input: bytes
    """A commitment, or for a chunk its job's Merkle root."""
    units: int
    deadline: int
    block: int
    """In which it was submitted."""
    indices: range = range(1)
    prompt: bytes | None = None
    """Set if the request is inline."""
    lease: int = 0
    expiry: int = 0


@dataclass(slots=True)
class Job:
    template: Ticket
    chunk_size: int
    inputs: int
    unclaimed: int
    open_chunks: int = 0


class TicketBook:
    def __init__(self) -> None:
        self.tickets: dict[int, Ticket] = {}
        self.unheld: dict[int, Ticket] = {}
        self.jobs: dict[int, Job] = {}
        self._held: dict[int, dict[int, Ticket]] = {}

    def held_by(self, lease: int) -> dict[int, Ticket]:
        return self._held.get(lease, {})

    def waiting(self, now: float) -> tuple[int, int]:
        """How many requests, and how many chunks, a lease could claim."""
        live = [ticket_id for ticket_id, ticket in self.unheld.items() if ticket.deadline >= now]
        retried_chunks = sum(map(bool, map(job_of, live)))
        jobs = (job for job in self.jobs.values() if job.template.deadline >= now)
        return len(live) - retried_chunks, retried_chunks + sum(-(-job.unclaimed // job.chunk_size) for job in jobs)

    def apply(self, event: Event) -> None:
        """An event about a ticket from before the book began is ignored."""
        match event.name:
            case "Submitted":
                self.tickets[event["id"]] = Ticket(
                    event["id"], event["payer"], event["input"], event["units"], event["deadline"], event.block
                )
                self.unheld[event["id"]] = self.tickets[event["id"]]
            case "InputPublished":
                self.tickets[event["id"]].prompt = event["prompt"]
            case "JobSubmitted":
                template = Ticket(
                    0, event["payer"], event["input_root"], event["units"], event["deadline"], event.block
                )
                self.jobs[event["job"]] = Job(template, event["chunk_size"], event["inputs"], event["inputs"])
            case "JobClosed" if job := self.jobs.get(event["job"]):
                job.unclaimed = job.template.deadline = 0
                for ticket in self.tickets.values():
                    if job_of(ticket.id) == event["job"]:
                        ticket.deadline = 0
                self._forget_if_done(event["job"])
            case "Claimed":
                for grant in event["grants"]:
                    if claimed := self.tickets.get(grant.id) or self._open_chunk(grant.id):
                        claimed.lease, claimed.expiry = event["lease"], grant.expiry
                        self.unheld.pop(claimed.id, None)
                        self._held.setdefault(claimed.lease, {})[claimed.id] = claimed
            case "Lapsed" if lapsed := self.tickets.get(event["id"]):
                self._let_go(lapsed)
                self.unheld[lapsed.id] = lapsed
            case "Ended" if ended := self.tickets.pop(event["id"], None):
                self._let_go(ended)
                self.unheld.pop(ended.id, None)
                if job := self.jobs.get(job_of(ended.id)):
                    job.open_chunks -= 1
                    self._forget_if_done(job_of(ended.id))

    def _open_chunk(self, ticket_id: int) -> Ticket | None:
        job = self.jobs.get(job_of(ticket_id))
        if job is None:
            return None
        indices = chunk_indices(ticket_id, job.chunk_size, job.inputs)
        job.unclaimed = min(job.unclaimed, job.inputs - indices.stop)
        job.open_chunks += 1
        self.tickets[ticket_id] = replace(job.template, id=ticket_id, indices=indices)
        return self.tickets[ticket_id]

    def _let_go(self, ticket: Ticket) -> None:
        held = self.held_by(ticket.lease)
        held.pop(ticket.id, None)
        if not held:
            self._held.pop(ticket.lease, None)
        ticket.lease = 0

    def _forget_if_done(self, job: int) -> None:
        if self.jobs[job].unclaimed == self.jobs[job].open_chunks == 0:
            del self.jobs[job]
