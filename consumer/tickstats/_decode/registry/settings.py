"""Where the registry is and how to sign in, with the secrets kept out of every text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from tickstats._errors import TickstatsError

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import SchemaRegistryClient

REQUEST_TIMEOUT_S = 5
_SECRET_SETTINGS = ("user.info", "password", "secret", "token")
_NUMERIC_SETTINGS = frozenset({"timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms"})


@dataclass(frozen=True, slots=True)
class RegistrySettings:
    urls: str  # comma-separated, without credentials
    client_settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, urls: str, settings: Iterable[str] = ()) -> "RegistrySettings":
        """Raises ValueError, in words that quote no value, for what the client would refuse."""
        client_settings = {}
        bare_urls = []
        for url in urls.split(","):
            bare_url, credentials = _split_credentials(url.strip())
            bare_urls.append(bare_url)
            if credentials:
                client_settings["basic.auth.user.info"] = credentials
        for setting in settings:
            key, equals, value = setting.partition("=")
            if not equals or ("." not in key and key not in ("timeout", "proxy")):
                raise ValueError("a setting must be KEY=VALUE, such as ssl.ca.location=ca.pem")
            client_settings[key] = value
        parsed = cls(",".join(bare_urls), tuple(client_settings.items()))
        try:
            parsed.client().close()
        except (TypeError, OSError) as error:
            raise ValueError(f"the client refuses its settings: {error}") from None
        return parsed

    @property
    def secrets(self) -> list[str]:
        # What follows a colon, if there is one, is the password of a user:password.
        return [
            value.partition(":")[2] or value
            for key, value in self.client_settings
            if key.endswith(_SECRET_SETTINGS)
        ]

    def client(self) -> "SchemaRegistryClient":
        try:
            from tickstats._decode.registry.loading import connect
        except ImportError as error:
            advice = "the registry extra: `pip install '.[registry]'` in a checkout"
            raise TickstatsError(f"--schema-registry needs {advice} ({error})") from None
        # We retry ourselves, for ever, and meanwhile say why we are waiting.
        settings: dict[str, Any] = {"timeout": REQUEST_TIMEOUT_S, "max.retries": 0}
        for key, value in self.client_settings:
            settings[key] = float(value) if key in _NUMERIC_SETTINGS else value
        return connect({**settings, "url": self.urls})


def _split_credentials(url: str) -> tuple[str, str | None]:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # An @ further on means that an unescaped password has been taken for the host and path.
    if not valid or "@" in parts.path or parts.query or parts.fragment:
        raise ValueError(
            "expected a URL such as https://user:password@host:8081,"
            " with any /, ?, # or comma in the password percent-encoded"
        )
    credentials, _, address = parts.netloc.rpartition("@")
    return parts._replace(netloc=address).geturl(), unquote(credentials) or None
