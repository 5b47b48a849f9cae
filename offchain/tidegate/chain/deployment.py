"""The deployment file: where a deployment's contracts are. Every command but `deploy` starts from it."""

import os
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import field_validator

from tidegate.addresses import Address
from tidegate.chain.abi import Contract, artifact
from tidegate.chain.profiles import LOCAL_CHAIN_IDS, ChainProfile
from tidegate.errors import TidegateError
from tidegate.files import Section, read_file
from tidegate.settings import Api
from tidegate.units import Currency

FORMAT_VERSION = 1


class Pool(Section):
    model: str
    api: Api = "chat"
    scaler_address: Address
    queue_address: Address
    allocator_address: Address

    @cached_property
    def scaler(self) -> Contract:
        return Contract(artifact("Scaler"), self.scaler_address)

    @cached_property
    def queue(self) -> Contract:
        return Contract(artifact("RequestQueue"), self.queue_address)

    @cached_property
    def allocator(self) -> Contract:
        return Contract(artifact("NodeAllocator"), self.allocator_address)


class Deployment(Section):
    format_version: int = FORMAT_VERSION
    chain_id: int
    chain: ChainProfile
    first_block: int
    """No event of the deployment is older."""
    currency: Currency
    authority_address: Address
    registry_address: Address
    channels_address: Address
    proofs_address: Address
    pools: list[Pool]
    gateway_urls: list[str] = []

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(f"this Tidegate reads format {FORMAT_VERSION}, not {version}; upgrade it")
        return version

    @cached_property
    def authority(self) -> Contract:
        return Contract(artifact("Authority"), self.authority_address)

    @cached_property
    def registry(self) -> Contract:
        return Contract(artifact("ProviderRegistry"), self.registry_address)

    @cached_property
    def channels(self) -> Contract:
        return Contract(artifact("PaymentChannels"), self.channels_address)

    @cached_property
    def proofs(self) -> Contract:
        return Contract(artifact("JobProofs"), self.proofs_address)

    @cached_property
    def token(self) -> Contract | None:
        return Contract(artifact("IToken"), self.currency.token) if self.currency.token else None

    def contracts(self) -> list[Contract]:
        pooled = [contract for pool in self.pools for contract in (pool.scaler, pool.queue, pool.allocator)]
        return [self.authority, self.registry, self.channels, self.proofs, *pooled]

    def pool(self, model: str | None = None) -> Pool:
        """The pool that serves `model`, which may be left out if there is only one."""
        matches = [pool for pool in self.pools if model in (None, pool.model)]
        if len(matches) != 1:
            problem = "name a model" if model is None else f"no pool serves {model!r}"
            raise TidegateError(f"{problem}; this deployment has {', '.join(p.model for p in self.pools)}")
        return matches[0]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return read_file(Path(path), cls)

    @classmethod
    def require_writable(cls, path: Path) -> None:
        """Checked before deploying. Only a local chain's file may be replaced: any other is the way to real money."""
        if path.exists() and cls.load(path).chain_id not in LOCAL_CHAIN_IDS:
            raise TidegateError(
                f"{path} describes a live deployment; add to it with --add-pools, or use another --deployment"
            )
        if not os.access(path.parent, os.W_OK):
            raise TidegateError(f"can't write {path}")

    def save(self, path: Path) -> None:
        write_whole(path, self)


def write_whole(path: Path, content: Section) -> None:
    """An interruption leaves the old file or the new one, never a part."""
    staged = path.with_name(f".{path.name}.new")
    try:
        staged.write_text(content.model_dump_json(indent=2) + "\n", encoding="utf-8")
        staged.replace(path)
    except OSError as error:
        raise TidegateError(f"can't write {path}: {error.strerror}") from None
