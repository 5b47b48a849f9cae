"""Shares a node's slots between interactive and batch work. Needs only asyncio, and no chain."""

from .policy import Lane, Limits, choose_lane
from .scheduler import SlotScheduler
from .sharing import Displaced
from .stats import LaneStats, Percentiles
from .waiting import QueueFull

__all__ = ["Displaced", "Lane", "LaneStats", "Limits", "Percentiles", "QueueFull", "SlotScheduler", "choose_lane"]
