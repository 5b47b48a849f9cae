"""Finds a driver by name among the installed packages."""

from collections.abc import Mapping
from importlib.metadata import entry_points

from pydantic import BaseModel, ConfigDict, ValidationError

from tidegate.drivers.protocol import Driver, DriverConfigError
from tidegate.drivers.template import NodeTemplate
from tidegate.files import describe_faults


class DriverOptions(BaseModel):
    """Base of each driver's options. Errors never quote a value, since it may be a credential."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)


def load_driver(name: str, options: Mapping[str, object], template: NodeTemplate, signer: object = None) -> Driver:
    """Build the driver registered as `name` in the `tidegate.drivers` entry-point group.

    The entry point is a class with an `Options` attribute, a subclass of `DriverOptions`.
    It is called with the validated options and the template, and with the keeper's signer if it sets `needs_signer`.
    """
    installed = entry_points(group="tidegate.drivers")
    if name not in installed.names:
        raise DriverConfigError(f"unknown driver {name!r}; installed: {', '.join(sorted(installed.names))}")
    driver_class = installed[name].load()
    try:
        validated = driver_class.Options.model_validate(dict(options))
    except ValidationError as error:
        known = ", ".join(driver_class.Options.model_fields)
        raise DriverConfigError(f"driver {name!r}: {describe_faults(error)} (its options are {known})") from None
    extra = [signer] if getattr(driver_class, "needs_signer", False) else []
    driver: Driver = driver_class(validated, template, *extra)
    return driver
