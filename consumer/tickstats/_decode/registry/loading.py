"""Fetches one schema and builds its deserializer. Everything here may block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from subprocess import TimeoutExpired
from typing import Any, cast
from uuid import UUID

from confluent_kafka.schema_registry import RegisteredSchema, Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError

from tickstats._decode.registry.catalog import Answer, Awaited, Unusable, Usable
from tickstats._decode.registry.framing import SchemaName, reframe
from tickstats._decode.registry.protobuf import protobuf_deserializer
from tickstats._decode.registry.settings import RegistrySettings

# The registry's own codes for a missing subject, version and schema. A bare 404 is a wrong URL.
_NOT_FOUND_CODES = (40401, 40402, 40403)


class _NotFound(Exception):
    pass


class _NoAnswer(Exception):
    pass


def connect(settings: dict[str, Any]) -> SchemaRegistryClient:
    return SchemaRegistryClient(settings)


class Loader:
    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._client: SchemaRegistryClient | None = None

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def load(self, name: SchemaName) -> Answer:
        registry = f"the schema registry at {self._settings.urls}"
        try:
            return Usable(self._deserializer(name))
        except _NoAnswer as error:
            return Awaited(f"{registry} {error}, and schema {name} is needed")
        except _NotFound:
            return Unusable(f"{registry} does not have schema {name}, or one that it refers to")
        except (OSError, TimeoutExpired) as error:  # our machine's fault, so no tick may be lost
            return Awaited(f"schema {name} cannot be compiled here: {type(error).__name__}")
        except Exception as error:  # the schema parsers document no narrower set
            return Unusable(f"schema {name} cannot be used: {str(error)[:150]!r}")

    def _deserializer(self, name: SchemaName) -> Callable[[bytes], object] | None:
        schema = self._schema(name)
        if schema.schema_type == "JSON":
            return None
        if schema.schema_type == "PROTOBUF":
            return protobuf_deserializer(self._schema(name, "serialized"), self.get_version)
        # Given the schema, it fetches the references now, and later asks only for the schema.
        offline = cast(SchemaRegistryClient, _OneSchemaClient(schema, self.get_version))
        deserialize = AvroDeserializer(offline, schema)
        return lambda payload: deserialize(reframe(payload))

    def _schema(self, name: SchemaName, form: str | None = None) -> Schema:
        with self._asking(bare_404_is_missing=isinstance(name, UUID)) as client:
            if isinstance(name, UUID):
                schema = client.get_schema_by_guid(str(name), form)
            else:
                schema = client.get_schema(name, None, form)
        if not schema.schema_str:
            raise _NoAnswer("answers with something other than a schema")
        return schema

    def get_version(
        self, subject: str, version: int, deleted: bool = True, form: str | None = None
    ) -> RegisteredSchema:
        with self._asking(bare_404_is_missing=False) as client:
            return client.get_version(subject, version, deleted, form)

    @contextmanager
    def _asking(self, *, bare_404_is_missing: bool) -> Iterator[SchemaRegistryClient]:
        """Sorts failures in words of our own: the client's may quote a credential."""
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

    def __init__(self, schema: Schema, get_version: Callable[..., RegisteredSchema]) -> None:
        self._schema = schema
        self.get_version = get_version

    def get_schema(self, *_: object) -> Schema:
        return self._schema
