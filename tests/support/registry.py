"""Schema registries: a real one, and a small one that can fail on demand."""

import base64
import contextlib
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support import maven
from tests.support.ports import free_port
from tests.support.service import Server

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


@contextlib.contextmanager
def real_registry(folder):
    """Yields the URL of Apicurio's Confluent-compatible API."""
    (archive,) = maven.resolve(APICURIO, transitive=False).glob("*.tar.gz")
    with tarfile.open(archive) as files:
        # Python has filters only from 3.11.4, and Debian 12's is 3.11.2.
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    (jar,) = folder.glob("*-runner.jar")
    port = free_port()
    address = ("-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}")
    with Server([maven.java(), *maven.QUICK_START, *address, "-jar", jar], port) as server:
        yield f"{server.wait_listening().url}/apis/ccompat/v6"


class SmallRegistry:
    """Answers look-ups as Confluent's registry documents them.

    `failure` is a status to answer with instead; while `answering` is clear, requests hang.
    `denials` is how many requests are still to be told that there is no such schema. With
    `is_strict`, an id is denied under any subject but its own, as some registries do.
    """

    def __init__(self, credentials=None):
        self.failure = None
        self.denials = 0
        self.is_strict = False
        self.answering = threading.Event()
        self.answering.set()
        self.requests = []
        self._authorization = credentials and f"Basic {base64.b64encode(credentials).decode()}"
        self._documents = {}
        self._contexts = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema, kind="AVRO", *, subject=None, guid=None, references=(), context=""):
        """Returns the frame that names the schema. `references` are (name, subject) pairs.

        Each context, such as ":.staging:", counts its own ids.
        """
        schema_id = 1 + sum(key.startswith(f"{context}/schemas/ids/") for key in self._documents)
        document = {
            "id": schema_id,
            "schema": schema if isinstance(schema, str) else json.dumps(schema),
            "schemaType": kind,
            "references": [{"name": n, "subject": s, "version": 1} for n, s in references],
        }
        self._documents[f"{context}/schemas/ids/{schema_id}"] = document
        if subject:
            named = {**document, "subject": context + subject, "version": 1}
            self._documents[f"/subjects/{context}{subject}/versions/1"] = named
            self._contexts[subject, f"/schemas/ids/{schema_id}"] = context
        if guid:
            self._documents[f"/schemas/guids/{guid}"] = document
        return b"\0" + schema_id.to_bytes(4)

    def answer(self, target, authorization):
        self.requests.append(target)
        self.answering.wait()
        url = urlsplit(target)
        if self.failure:
            return self.failure, {"error_code": self.failure, "message": "failing"}
        if self._authorization and authorization != self._authorization:
            return 401, {"error_code": 401, "message": f"bad credentials {authorization}"}
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        context = self._contexts.get((query.get("subject"), path))
        document = self._documents.get((context or "") + path)
        is_denied = self.denials > 0 or (self.is_strict and "subject" in query and context is None)
        self.denials = max(self.denials - 1, 0)
        if document is None or is_denied:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if context and query.get("reference_format") == "qualified":
            qualified = [{**r, "subject": context + r["subject"]} for r in document["references"]]
            document = {**document, "references": qualified}
        serialized = query.get("format") == "serialized"
        if document["schemaType"] == "PROTOBUF" and not serialized:
            return 200, {**document, "schema": 'syntax = "proto3";'}
        return 200, document


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, document = self.server.registry.answer(self.path, self.headers["Authorization"])
        body = json.dumps(document).encode()
        with contextlib.suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
