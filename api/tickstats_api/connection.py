"""uvicorn's HTTP protocol, with a limit on a request's head. By itself it would buffer any."""

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tickstats_api.problems import HEAD_TOO_LARGE, NOT_HTTP, URL_TOO_LONG, ProblemError

MAX_URL_BYTES = 65_535  # The parser's own limit.
MAX_HEAD_BYTES = 131_072


class BoundedHttp(HttpToolsProtocol):
    url = b""
    _head_bytes: int | None = 0  # None while a body is arriving

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def data_received(self, data: bytes) -> None:
        was_head = self._head_bytes is not None
        super().data_received(data)
        if not was_head or self._head_bytes is None or self.transport.is_closing():
            return
        self._head_bytes += len(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            detail = f"the URL and headers may have at most {MAX_HEAD_BYTES:,} bytes"
            self._refuse(ProblemError(HEAD_TOO_LARGE, detail))

    def send_400_response(self, msg: str) -> None:
        self._refuse(
            ProblemError(NOT_HTTP, "the request is malformed; is the URL percent-encoded?")
        )

    def _refuse(self, problem: ProblemError) -> None:
        if len(self.url) > MAX_URL_BYTES:
            problem = ProblemError(
                URL_TOO_LONG, f"the URL may have at most {MAX_URL_BYTES:,} bytes"
            )
        response = problem.response()
        headers = [*response.raw_headers, (b"connection", b"close")]
        head = STATUS_LINE[response.status_code] + b"".join(b"%s: %s\r\n" % h for h in headers)
        self.transport.write(head + b"\r\n" + response.body)
        self.transport.close()
