"""Tries a series of calls on the chain's present state, without sending any."""

from collections.abc import Mapping, Sequence
from typing import Any

from tidegate.chain.abi import Call, Reverted, decode_revert
from tidegate.chain.rpc import Chain, RpcError, as_request
from tidegate.errors import TidegateError


async def rehearse(chain: Chain, sender: str, calls: Sequence[Call], code: Mapping[str, str]) -> list[Any] | None:
    """What each call returns, after those before it and with `code` at its addresses. None if the endpoint has no
    `eth_simulateV1`, or allows it too little gas."""
    # A block for each, since together they may pass a block's gas limit.
    blocks: list[dict[str, Any]] = [{"calls": [as_request(call, sender)]} for call in calls]
    blocks[0]["stateOverrides"] = {address: {"code": text} for address, text in code.items()}
    try:
        results = await chain.request("eth_simulateV1", {"blockStateCalls": blocks}, "latest")
    except RpcError:
        return None
    values = []
    for call, block in zip(calls, results, strict=True):
        (result,) = block["calls"]
        returned = bytes.fromhex(result["returnData"][2:])
        if int(result["status"], 16) != 1:
            # Clients differ in where they put a revert's data.
            if reason := returned or bytes.fromhex((result.get("error", {}).get("data") or "0x")[2:]):
                raise TidegateError(f"can't {call.label}: {decode_revert(reason)}")
            return None
        values.append(call.decode(returned))
    return values


async def rehearse_creations(
    chain: Chain, sender: str, first_nonce: int, creations: Mapping[str, Call]
) -> list[int] | None:
    """The gas to create each contract, given the code of those before it. None if the endpoint takes no overrides.

    Their storage is not carried over, which is enough while constructors read only each other's immutables.
    """
    gas, overrides = [], dict[str, dict[str, str]]()
    for nonce, (address, call) in enumerate(creations.items(), first_nonce):
        request, overrides[sender] = as_request(call, sender), {"nonce": hex(nonce)}
        try:
            gas.append(int(await chain.request("eth_estimateGas", request, "latest", overrides), 16))
            overrides[address] = {"code": await chain.request("eth_call", request, "latest", overrides)}
        except Reverted as error:
            # An endpoint that ignores overrides fails too, but not with a named error.
            if error.name == "Reverted":
                return None
            raise TidegateError(f"can't {call.label}: {error}") from None
        except RpcError:
            return None
    return gas
