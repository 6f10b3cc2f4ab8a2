"""Everything that decides which ticks a topic's bytes stand for, as one value."""

from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import msgspec

from tickstats._decode.mapped import BackgroundDecoder, MappedDecoder
from tickstats._decode.mapping import OWN_FORMAT, PRESETS, Mapping, resolve
from tickstats._decode.native import NativeDecoder
from tickstats._decode.protocol import Decoder, Identity
from tickstats._decode.registry.client import RegistrySettings
from tickstats._decode.registry.decoder import Catalog, RegistryDecoder
from tickstats._decode.runs import RunDecoder
from tickstats._decode.trades import Reading


@dataclass(frozen=True, slots=True)
class Format:
    preset: str = OWN_FORMAT
    flags: Mapping = field(default_factory=Mapping)
    dedupe: Identity | None = None
    registry: RegistrySettings | None = None
    prefix: str = ""  # put before each instrument's name
    timezone: ZoneInfo | None = None  # of times that have no offset

    # Shared by all the decoders of this format.
    _schemas: Catalog | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_schemas", self.registry and Catalog(self.registry))

    @property
    def mappings(self) -> tuple[Mapping, ...]:
        return resolve(self.preset, self.flags)

    @property
    def is_native(self) -> bool:
        """Whether a tick that we write would be read back as it was meant."""
        return self.mappings == PRESETS[OWN_FORMAT] and self.registry is None and not self.prefix

    def decoder(self, *, trade_ids: bool = False, on_loop: bool = False) -> Decoder:
        """A new one, for one thread's use. Raises ValueError for a path that cannot be followed.

        With `on_loop` no message keeps the caller for long: a slow one is held back instead.
        """
        reading = Reading(self.dedupe, trade_ids, self.prefix, self.timezone)
        mapped = MappedDecoder(self.mappings, reading)
        general: Decoder = RegistryDecoder(self._schemas, mapped) if self._schemas else mapped
        if on_loop:
            general = BackgroundDecoder(general)
        return NativeDecoder(general, reading) if self.is_native else general

    def run_decoder(self, *, trade_ids: bool = False) -> RunDecoder:
        """A new one, for the event loop."""
        reading = Reading(self.dedupe, trade_ids, self.prefix, self.timezone)
        general = self.decoder(trade_ids=trade_ids, on_loop=True)
        return RunDecoder(general, () if self.registry else self.mappings, reading)

    def fingerprint(self) -> str:
        """Equal for formats that read a topic alike. Holds no secret."""
        # The registry's address is left out: members may reach one registry by different names.
        settings = {
            "mappings": self.mappings,
            "dedupe": self.dedupe,
            "schema_registry": self.registry is not None,
            "prefix": self.prefix,
            "timezone": self.timezone and self.timezone.key,
        }
        return msgspec.json.encode(settings).decode()
