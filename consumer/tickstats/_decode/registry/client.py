"""Where the registry is, how to sign in, and fetching one schema. Everything here may block.

Secrets are kept out of every text.
"""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from subprocess import TimeoutExpired
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit
from uuid import UUID

from tickstats._errors import TickstatsError

if TYPE_CHECKING:  # the packages are optional, so they are imported where they are used
    from confluent_kafka.schema_registry import RegisteredSchema, Schema, SchemaRegistryClient

REQUEST_TIMEOUT_S = 5
_SECRET_SETTINGS = ("user.info", "password", "secret", "token")
_NUMERIC_SETTINGS = frozenset({"timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms"})
# The registry's own codes for a missing subject, version and schema. A bare 404 is a wrong URL.
_NOT_FOUND_CODES = (40401, 40402, 40403)
_CONTEXT = re.compile(r":\.[^:]*:")


class SchemaName(NamedTuple):
    key: int | UUID
    # An id is unique only within a context, and the registry finds the context by the subject.
    subject: str | None = None


@dataclass(frozen=True, slots=True)
class Usable:
    deserialize: Callable[[bytes], object] | None  # None: the payload is JSON text


@dataclass(frozen=True, slots=True)
class Unusable:
    """The registry has answered, and messages that name this schema cannot be read."""

    detail: str
    is_missing: bool = False


@dataclass(frozen=True, slots=True)
class Awaited:
    """The registry has not answered, so nothing is known about such messages yet."""

    detail: str


Answer = Usable | Unusable | Awaited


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
            from confluent_kafka.schema_registry import SchemaRegistryClient

            for encoding in ("avro", "protobuf"):
                importlib.import_module(f"confluent_kafka.schema_registry.{encoding}")
        except ImportError as error:
            advice = "the registry extra: `pip install '.[registry]'` in a checkout"
            raise TickstatsError(f"--schema-registry needs {advice} ({error})") from None
        # We retry ourselves, for ever, and meanwhile say why we are waiting.
        settings: dict[str, Any] = {"timeout": REQUEST_TIMEOUT_S, "max.retries": 0}
        for key, value in self.client_settings:
            settings[key] = float(value) if key in _NUMERIC_SETTINGS else value
        return SchemaRegistryClient({**settings, "url": self.urls})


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


class _NotFound(Exception):
    pass


class _NoAnswer(Exception):
    pass


class Loader:
    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._client: SchemaRegistryClient | None = None

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def load(self, name: SchemaName) -> Answer:
        registry, schema = f"the schema registry at {self._settings.urls}", f"schema {name.key}"
        try:
            return Usable(self._deserializer(name))
        except _NoAnswer as error:
            return Awaited(f"{registry} {error}, and {schema} is needed")
        except _NotFound:
            detail = f"{registry} does not have {schema}, or one that it refers to"
            return Unusable(detail, is_missing=True)
        except (OSError, TimeoutExpired) as error:  # our machine's fault, so no tick may be lost
            return Awaited(f"{schema} cannot be compiled here: {type(error).__name__}")
        except Exception as error:  # the schema parsers document no narrower set
            return Unusable(f"{schema} cannot be used: {str(error)[:150]!r}")

    def _deserializer(self, name: SchemaName) -> Callable[[bytes], object] | None:
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        from tickstats._decode.registry.protobuf import protobuf_deserializer, reframe

        name, schema = self._find(name)
        if schema.schema_type == "JSON":
            return None
        # The registry names the context of these references, but not that of theirs in turn.
        contexts = [_CONTEXT.match(each.subject or "") for each in schema.references or ()]
        get_version = partial(self._version, next((each[0] for each in contexts if each), ""))
        if schema.schema_type == "PROTOBUF":
            return protobuf_deserializer(self._schema(name, "serialized"), get_version)
        # Given the schema, it fetches the references now, and later asks only for the schema.
        offline = cast("SchemaRegistryClient", _OneSchemaClient(schema, get_version))
        deserialize = AvroDeserializer(offline, schema)
        return lambda payload: deserialize(reframe(payload))

    def _find(self, name: SchemaName) -> tuple[SchemaName, "Schema"]:
        try:
            return name, self._schema(name)
        except _NotFound:
            if name.subject is None:
                raise
        # Some registries deny an id under any subject but its own, which need not be the topic's.
        bare = SchemaName(name.key)
        schema = self._schema(bare)
        try:  # or the first answer was a passing one, and this schema is another context's
            return name, self._schema(name)
        except _NotFound:
            return bare, schema

    def _schema(self, name: SchemaName, form: str | None = None) -> "Schema":
        with self._asking(bare_404_is_missing=isinstance(name.key, UUID)) as client:
            if isinstance(name.key, UUID):
                schema = client.get_schema_by_guid(str(name.key), form)
            else:
                schema = client.get_schema(name.key, name.subject, form, "qualified")
        if not schema.schema_str:
            raise _NoAnswer("answers with something other than a schema")
        return schema

    def _version(
        self, context: str, subject: str, version: int, deleted: bool, form: str | None = None
    ) -> "RegisteredSchema":
        qualified = subject if _CONTEXT.match(subject) else context + subject
        with self._asking(bare_404_is_missing=False) as client:
            return client.get_version(qualified, version, deleted, form)

    @contextmanager
    def _asking(self, *, bare_404_is_missing: bool) -> Iterator["SchemaRegistryClient"]:
        """Sorts failures in words of our own: the client's may quote a credential."""
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            self._client = self._client or self._settings.client()
            # Its caches have no limit, and ignore the form asked for.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            yield self._client
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status == HTTPStatus.NOT_FOUND and (
                bare_404_is_missing or error.error_code in _NOT_FOUND_CODES
            ):
                raise _NotFound from None
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise _NoAnswer(f"refuses the credentials (HTTP {status})") from None
            raise _NoAnswer(f"answers HTTP {status}") from None
        except Exception as error:  # network, TLS, OAuth, or a page that is not JSON
            cause = "its certificate is not trusted" if "CERTIFICATE" in str(error) else None
            raise _NoAnswer(f"gives no answer ({cause or type(error).__name__})") from None


class _OneSchemaClient:
    """Stands in for the client, so that deserializing a message never reaches the network."""

    def __init__(self, schema: "Schema", get_version: Callable[..., "RegisteredSchema"]) -> None:
        self._schema = schema
        self.get_version = get_version

    def get_schema(self, *_: object) -> "Schema":
        return self._schema
