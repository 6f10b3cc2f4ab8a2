"""What every command's process needs: a log without secrets or floods, and a way to be stopped."""

import json
import logging
import re
import signal
import threading
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

_CLIENT_LINES_PER_MINUTE = 20
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")

_secrets: set[str] = set()


def hide_secrets(secrets: Iterable[str | None]) -> None:
    _secrets.update(filter(None, secrets))


def without_secrets(text: str) -> str:
    for secret in _secrets:
        # Whole words only: blanking a short password inside other words would give it away.
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[secret]", text)
    return text


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = without_secrets(record.getMessage().rstrip())
        trace = without_secrets(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            line = {"time": when, "level": record.levelname, "logger": record.name}
            return json.dumps(line | {"message": message} | ({"trace": trace} if trace else {}))
        # Messages quote users' text, which must not forge a line or steer a terminal.
        message = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], message)
        return f"{when} {record.levelname} {record.name}: {message}\n{trace}".rstrip()


class _ClientQuota(logging.Filter):
    """The Kafka client repeats itself many times a second while a broker is down."""

    def __init__(self) -> None:
        super().__init__()
        self._minute = 0
        self._lines: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name != "tickstats.kafka" or record.levelno == logging.DEBUG:
            return True
        minute = int(time.monotonic() // 60)
        if minute != self._minute:
            self._minute, self._lines = minute, set()
        line = record.getMessage()
        if line in self._lines or len(self._lines) == _CLIENT_LINES_PER_MINUTE:
            return False
        self._lines.add(line)
        return True


def configure_logs(log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    handler.addFilter(_ClientQuota())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("tickstats").setLevel(logging.INFO)
    # The client writes debug lines only when `-X debug=...` asks for them.
    logging.getLogger("tickstats.kafka").setLevel(logging.DEBUG)


def on_stop_signal(action: Callable[[], object]) -> None:
    """Ctrl-C or SIGTERM. The event loop's own handlers do not exist on Windows."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def stop_on_signal() -> threading.Event:
    stop = threading.Event()
    on_stop_signal(stop.set)
    return stop
