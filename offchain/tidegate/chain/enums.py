"""The contracts' enums and role numbers. An ABI does not carry their names; a test holds them to the source."""

from enum import IntEnum

Outcome = IntEnum("Outcome", "DELIVERED REFUSED UNAVAILABLE EXPIRED ABANDONED", start=0)
State = IntEnum("State", "NONE STARTING ACTIVE DRAINING RELEASED FAILED", start=0)
Reason = IntEnum("Reason", "CANCELLED DRAINED EXPIRED MISSED_START DECLINED UNHEALTHY", start=0)
Level = IntEnum("Level", "LOW MEDIUM HIGH", start=0)
Signal = IntEnum("Signal", "DOWN MAINTAIN UP", start=0)
Cause = IntEnum("Cause", "NONE OFFERS BUDGET CEILING", start=0)
Role = IntEnum("Role", "ADMIN GUARDIAN CURATOR MONITOR GATEWAY", start=0)
