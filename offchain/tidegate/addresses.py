"""Addresses as people write them."""

from typing import Annotated

from eth_utils.address import is_checksum_formatted_address, to_checksum_address
from pydantic import AfterValidator


def checked_address(text: str) -> str:
    try:
        address = to_checksum_address(text)
    except ValueError:
        # The text is not repeated: a private key pasted by mistake must not reach a log.
        raise ValueError("an address is 0x and 40 hex digits") from None
    if is_checksum_formatted_address(text) and text != address:
        raise ValueError(f"{text} fails its checksum, so it is probably mistyped")
    if not int(address, 16):
        raise ValueError("nobody holds the zero address, so a role or money given to it is lost")
    return address


Address = Annotated[str, AfterValidator(checked_address)]
