"""Many plain connections at once, which a pooling client would not make."""

import contextlib
import http.client
import resource
import socket


def allow_descriptors(count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


@contextlib.contextmanager
def connections(address, count):
    allow_descriptors(4_096)
    with contextlib.ExitStack() as cleanup:
        yield [cleanup.enter_context(socket.create_connection(address, 30)) for _ in range(count)]


def answer_on(connection):
    """The status and the body of the next response."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


def ask_at_once(address, requests):
    with connections(address, len(requests)) as opened:
        for connection, request in zip(opened, requests, strict=True):
            connection.sendall(request)
        return [answer_on(connection) for connection in opened]
