"""What a client gets back."""

from dataclasses import dataclass
from typing import Any, Self

from tidegate.chain.enums import Outcome
from tidegate.errors import TidegateError

EXPLANATIONS = {
    Outcome.REFUSED: "the model refused it",
    Outcome.UNAVAILABLE: "its node could not fetch the input or store the answer",
    Outcome.EXPIRED: "no node answered before its deadline",
    Outcome.ABANDONED: "every node that claimed it failed",
}


@dataclass(frozen=True)
class Answer:
    id: int
    text: str
    body: dict[str, Any] | None
    """The model's whole OpenAI response. A public request has only the text."""


class NotAnswered(TidegateError):
    """The fee, less the booking share, is back in the payer's balance."""

    def __init__(self, request: int, outcome: Outcome, detail: str = "") -> None:
        self.id, self.outcome = request, outcome
        super().__init__(f"request {request} was refunded: {EXPLANATIONS[outcome]}{detail and ': '}{detail}")


@dataclass(frozen=True)
class JobStatus:
    inputs: int
    served: int
    refunded: int
    deadline: int

    @classmethod
    def of(cls, job: int, record: Any) -> Self:
        """From an `IRequestQueue.Job`."""
        if not record.inputs:
            raise TidegateError(f"this pool has no job {job}")
        return cls(record.inputs, record.served, record.refunded, record.deadline)

    @property
    def done(self) -> bool:
        return self.served + self.refunded == self.inputs


@dataclass(frozen=True)
class JobItem:
    """How one input of a job ended."""

    index: int
    outcome: Outcome
    status_code: int | None = None
    body: dict[str, Any] | None = None
    """The model's response or its error, if a node ran the input."""
    fault: str = ""
    """Why an answer that a lease delivered, and was paid for, can't be read."""
