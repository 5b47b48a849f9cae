"""ioID, IoTeX's registry of devices, and the signature by which a device shows that it holds its key."""

from dataclasses import dataclass

from eth_account import Account
from eth_account.messages import SignableMessage, encode_typed_data

from tidegate.chain.abi import Artifact, Contract
from tidegate.chain.rpc import Chain


def _views(name: str, *views: tuple[str, list[str], str]) -> Artifact:
    def parameters(types: list[str]) -> list[dict[str, str]]:
        return [{"name": "value", "type": kind} for kind in types]

    abi = [
        {"type": "function", "name": view, "inputs": parameters(takes), "outputs": parameters([gives])}
        for view, takes, gives in views
    ]
    return Artifact(name, abi, "")


_REGISTRY = _views(
    "ioIDRegistry", ("exists", ["address"], "bool"), ("deviceTokenId", ["address"], "uint256"), ("ioID", [], "address")
)
_IDENTITIES = _views("ioID", ("ownerOf", ["uint256"], "address"), ("deviceProject", ["address"], "uint256"))


@dataclass(frozen=True)
class Registration:
    project: int
    owner: str


async def look_up(chain: Chain, registry_address: str, device: str) -> Registration | None:
    registry = Contract(_REGISTRY, registry_address)
    # A removed device keeps its project and its token, so only this call can say that it is registered.
    if not await chain.read(registry.exists(device)):
        return None
    identities = Contract(_IDENTITIES, await chain.read(registry.io_id()))
    owner = await chain.read(identities.owner_of(await chain.read(registry.device_token_id(device))))
    return Registration(await chain.read(identities.device_project(device)), owner)


@dataclass(frozen=True)
class IdentityClaim:
    """That the device answers at `url`, and obeys `keeper`."""

    chain_id: int
    nonce: bytes
    keeper: str
    url: str
    expires: int

    def sign(self, device_key: str) -> bytes:
        return bytes(Account.sign_message(self._typed(), device_key).signature)

    def signer(self, signature: bytes) -> str | None:
        try:
            return str(Account.recover_message(self._typed(), signature=signature))
        except Exception:  # eth-account and its back ends share no base class for a bad signature
            return None

    def _typed(self) -> SignableMessage:
        fields = {"nonce": "bytes32", "keeper": "address", "url": "string", "expires": "uint64"}
        return encode_typed_data(
            {"name": "Tidegate device", "version": "1", "chainId": self.chain_id},
            {"Identity": [{"name": name, "type": kind} for name, kind in fields.items()]},
            {name: getattr(self, name) for name in fields},
        )
