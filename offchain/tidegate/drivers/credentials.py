"""Where credentials come from, where they may be sent, and how they are kept out of messages."""

import ipaddress
import json
import os
from collections.abc import Iterable
from pathlib import Path

from tidegate.drivers.protocol import DriverConfigError

MASK = "***"


def find_credential(name: str) -> str | None:
    """The variable `name`, or else the text of the file that the variable `name`_FILE names."""
    value = os.environ.get(name, "").strip()
    if not value and (path := os.environ.get(f"{name}_FILE")):
        try:
            value = Path(path).expanduser().read_text("utf-8-sig").strip()
        except (OSError, UnicodeError):
            # The path is not repeated, since it may be the credential itself, put in the wrong variable.
            raise DriverConfigError(f"the file that {name}_FILE names can't be read as text") from None
    return value or None


def require_credential(name: str) -> str:
    value = find_credential(name)
    if value is None:
        raise DriverConfigError(f"a credential is missing: set {name}, or {name}_FILE to a file that holds it")
    if not (value.isascii() and value.isprintable()):
        raise DriverConfigError(f"{name} must be one line of ASCII")
    return value


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Mask each secret, also where it is quoted inside JSON."""
    forms = {form for secret in secrets if secret for form in (secret, json.dumps(secret)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, MASK)
    return text


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
