"""Drivers start and stop nodes on a compute platform. Each is imported only when `load_driver` names it."""

from tidegate.drivers.loading import DriverOptions, load_driver
from tidegate.drivers.protocol import (
    CannotDeliver,
    Driver,
    DriverConfigError,
    DriverError,
    Node,
    NodeSpec,
    NodeState,
    NodeTag,
)
from tidegate.drivers.template import NodeTemplate, standin_template

__all__ = [
    "CannotDeliver",
    "Driver",
    "DriverConfigError",
    "DriverError",
    "DriverOptions",
    "Node",
    "NodeSpec",
    "NodeState",
    "NodeTag",
    "NodeTemplate",
    "load_driver",
    "standin_template",
]
