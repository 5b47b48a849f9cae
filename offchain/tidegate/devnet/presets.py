"""Settings under which a pool reacts in seconds rather than minutes."""

from dataclasses import dataclass

from tidegate.settings import Intake, Leasing, PoolSettings, Scaling, Serving, Window


@dataclass(frozen=True)
class LocalProvider:
    name: str
    price_per_hour: str
    capacity: int = 2
    slots: int = 4


PROVIDERS = (
    LocalProvider("cheap", "$0.80"),
    LocalProvider("middling", "$1.40"),
    LocalProvider("dear", "$2.50"),
)


def quick_pool(model: str = "stand-in") -> PoolSettings:
    """Sized for nodes of 4 slots that each answer 2 requests a second."""
    return PoolSettings(
        model=model,
        intake=Intake(request_lifetime=900, chunk_size=16, min_job_lifetime=60),
        serving=Serving(claim_seconds=120),
        leasing=Leasing(start_seconds=600, paid_start_seconds=10, term_seconds=40, drain_seconds=20),
        window=Window(bucket_seconds=1, bucket_count=6),
        scaling=Scaling(
            max_nodes=6,
            node_slots=4,
            requests_per_node_hour=7200,
            units_per_node_hour=0,
            rate_buckets=3,
            backlog_seconds=10,
            lead_seconds=5,
        ),
    )
