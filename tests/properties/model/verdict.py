"""How the model objects."""


class BrokenInvariantError(AssertionError):
    """The contracts did what the numbered invariant of docs/specification.md forbids."""

    def __init__(self, invariant, problem):
        super().__init__(f"invariant {invariant}: {problem}")


def require(invariant, holds, problem):
    if not holds:
        raise BrokenInvariantError(invariant, problem)


def require_equal(invariant, what, found, expected):
    if found != expected:
        raise BrokenInvariantError(invariant, f"{what} is {found}, but the model has {expected}")
