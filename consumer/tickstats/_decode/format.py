"""Everything that decides which ticks a topic's bytes stand for, as one value."""

from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import msgspec

from tickstats._decode.mapped import MappedDecoder
from tickstats._decode.mapping import OWN_FORMAT, Mapping, resolve
from tickstats._decode.native import NativeDecoder
from tickstats._decode.protocol import Decoder, Identity
from tickstats._decode.registry.decoder import RegistryDecoder
from tickstats._decode.registry.settings import RegistrySettings


@dataclass(frozen=True, slots=True)
class Format:
    preset: str = OWN_FORMAT
    flags: Mapping = field(default_factory=Mapping)
    dedupe: Identity | None = None
    registry: RegistrySettings | None = None
    prefix: str = ""  # put before each instrument's name
    timezone: ZoneInfo | None = None  # of times that have no offset

    @property
    def mappings(self) -> tuple[Mapping, ...]:
        return resolve(self.preset, self.flags)

    @property
    def is_native(self) -> bool:
        """Whether a tick that we write would be read back as it was meant."""
        return self.mappings == (Mapping(),) and self.registry is None

    def decoder(self, *, trade_ids: bool = False) -> Decoder:
        """A new one, for one thread's use."""
        if self.is_native:
            return NativeDecoder(self.dedupe)
        mapped = MappedDecoder(self.mappings, self.dedupe)
        return mapped if self.registry is None else RegistryDecoder(self.registry, mapped)

    def fingerprint(self) -> str:
        """Equal for formats that read a topic alike. Holds no secret."""
        # The registry's address is left out: members may reach one registry by different names.
        settings = {
            "mappings": self.mappings,
            "dedupe": self.dedupe,
            "schema_registry": self.registry is not None,
        }
        return msgspec.json.encode(settings).decode()
