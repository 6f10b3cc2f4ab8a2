"""Proves that an address, a question or a reply comes from a holder of the group's secret.

Anyone who may join the Kafka group chooses their client id, so the one that carries a member's
address is signed:

    tickstats <url> <setting=value,...> <signature>

The secret itself is never sent.
"""

import hashlib
import hmac
from typing import NamedTuple

from tickstats._service.settings import Settings
from tickstats._units import format_duration

PEER_PATH = "/internal/shard"
SIGNATURE_HEADER = "Tickstats-Signature"
# Raise it when questions, replies or the layout of a summary change.
_WIRE_VERSION = 2


class UntrustedError(Exception):
    pass


class Card(NamedTuple):
    url: str
    terms: str


def terms_of(settings: Settings) -> str:
    """The settings on which members must agree for their summaries to add up."""
    span = settings.span
    terms = {
        "--window": format_duration(span.window_ms),
        "--retain": format_duration(span.retain_ms),
        "--resolution": format_duration(span.resolution_ms),
        "--max-skew": format_duration(span.max_skew_ms),
        "--history": format_duration(span.history_ms),
        "--topic": _digest(" ".join(settings.topics)),
        "format": _digest(" ".join(settings.format_of(t).fingerprint() for t in settings.topics)),
        "version": _WIRE_VERSION,
    }
    return ",".join(f"{name}={value}" for name, value in terms.items())


def disagreement(theirs: str, ours: str) -> str:
    their_terms = dict(term.partition("=")[::2] for term in theirs.split(","))
    differences = [
        f"its {name} settings differ"
        if value.startswith("#")
        else f"its {name} is {their_terms.get(name)} and ours is {value}"
        for name, value in (term.partition("=")[::2] for term in ours.split(","))
        if their_terms.get(name) != value
    ]
    return "; ".join(differences)


class Trust:
    def __init__(self, group: str, secret: str) -> None:
        # Signatures are visible to whoever may describe the group, so guessing is made slow.
        self._key = hashlib.pbkdf2_hmac("sha256", secret.encode(), group.encode(), 100_000)

    def sign(self, purpose: str, content: bytes) -> str:
        signature = hmac.new(self._key, purpose.encode() + b"\0", "sha256")
        signature.update(content)
        return signature.hexdigest()

    def check(self, purpose: str, content: bytes, signature: str) -> None:
        if not hmac.compare_digest(self.sign(purpose, content).encode(), signature.encode()):
            raise UntrustedError("the signature does not come from the group's --shard-secret")

    def client_id(self, card: Card) -> str:
        text = f"tickstats {card.url} {card.terms}"
        return f"{text} {self.sign('card', text.encode())}"

    def read_card(self, client_id: str) -> Card:
        text, _, signature = client_id.rpartition(" ")
        self.check("card", text.encode(), signature)
        _, url, terms = text.split(" ")
        return Card(url, terms)


def _digest(text: str) -> str:
    return "#" + hashlib.sha256(text.encode()).hexdigest()[:16]
