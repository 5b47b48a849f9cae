"""The `iotex` driver: the device driver, joined to the keeper's key and to ioID."""

import time
from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from tidegate.addresses import Address
from tidegate.chain.ioid import IdentityClaim, look_up
from tidegate.chain.rpc import connect
from tidegate.chain.signer import Signer
from tidegate.drivers import DriverConfigError, DriverError, NodeTemplate
from tidegate.drivers.device import DeviceDriver, DeviceOptions, NotTrusted
from tidegate.drivers.device_messages import Proof, device_audience
from tidegate.errors import TidegateError
from tidegate.web.tokens import TokenIssuer

IOTEX_CHAIN_ID = 4689


class IotexOptions(DeviceOptions):
    rpc_url: str = Field(default="https://babel-api.mainnet.iotex.io", repr=False)
    """Of the chain that holds ioID, which need not be the pool's."""
    chain_id: int = IOTEX_CHAIN_ID
    registry: Address = "0x04e4655Cf258EC802D17c23ec6112Ef7d97Fa2aF"
    project: int | None = Field(default=None, ge=1)
    owner: Address | None = None

    @model_validator(mode="after")
    def _check_expectation(self) -> Self:
        if self.project is None and self.owner is None:
            raise ValueError("set project or owner, since anyone can register a device")
        return self


class IoidTrust:
    def __init__(self, options: IotexOptions, signer: Signer) -> None:
        self._options, self._keeper, self._tokens = options, signer.address, TokenIssuer(signer)

    def sign_in(self, device: str) -> Mapping[str, str]:
        return self._tokens.headers(device_audience(device))

    async def verify(self, device: str, url: str, nonce: str, proof: Proof) -> None:
        options = self._options
        claim = IdentityClaim(options.chain_id, bytes.fromhex(nonce), self._keeper, url, proof.expires)
        if proof.expires < time.time() or claim.signer(bytes.fromhex(proof.signature)) != device:
            raise NotTrusted(f"{url} did not prove to be device {device}; check its key, url, chain_id and clock")
        try:
            async with connect(options.rpc_url, chain_id=options.chain_id) as chain:
                found = await look_up(chain, options.registry, device)
        except TidegateError as error:
            raise DriverError(f"ioID can't be read: {error}; check rpc_url, chain_id and registry") from None
        if found is None:
            raise NotTrusted(f"device {device} is not in ioID; register it")
        if options.project not in (None, found.project):
            raise NotTrusted(f"device {device} is in ioID project {found.project}, not {options.project}")
        if options.owner not in (None, found.owner):
            raise NotTrusted(f"device {device} belongs to {found.owner}, not {options.owner}")


class IotexDriver(DeviceDriver):
    """The keeper's template is not used: each device has its own for the models that it allows."""

    Options = IotexOptions
    needs_signer = True

    def __init__(self, options: IotexOptions, _: NodeTemplate, signer: Signer | None) -> None:
        if signer is None:
            raise DriverConfigError("driver 'iotex' needs the keeper's key, by which devices know it")
        super().__init__(options, IoidTrust(options, signer))
