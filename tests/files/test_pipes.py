"""The commands as real processes, between other programs."""

import contextlib
import gzip
import os
import pty
import subprocess
import sys
from subprocess import PIPE

import pytest

from tests.support.tools import find_program

LONG = "".join(f"{time} 1.5\n" for time in range(400_000))


def start(*arguments, **streams):
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
    return subprocess.Popen([find_program("tickstats"), *arguments], **streams)


def test_each_row_is_answered_while_the_pipe_stays_open():
    with start("rolling", "-", "--output", "csv") as process:
        for sent, answers in [
            (b"time,price\n1,1.5\n", [b"Time,Value", b"1,1.5,1,1.5"]),
            (b"2,2\n3,", [b"2,2,2,3.5"]),
            (b"4\n", [b"3,4,3,7.5"]),
        ]:
            process.stdin.write(sent)
            process.stdin.flush()
            for answer in answers:
                assert process.stdout.readline().startswith(answer)
        process.stdin.write(b"oops,1\n")
        process.stdin.flush()
        assert process.wait() == 1
        assert b"standard input: line 5" in process.stderr.read()


def test_a_reader_that_leaves_early_ends_it_quietly(write):
    with start("rolling", write(LONG)) as process:
        assert process.stdout.readline().startswith(b"Time")
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_gzip_through_a_pipe():
    with start("summarize", "-", "--output", "csv") as process:
        result, _ = process.communicate(gzip.compress(LONG.encode(), 1))
    assert result.splitlines()[1] == b"stdin,400000,0,399999,1.5,0,0"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_a_failure(write):
    with open("/dev/full", "wb") as full, start("rolling", write("1 2\n"), stdout=full) as process:
        assert process.wait() == 1
        assert process.stderr.read() == b"Error: cannot write the result: No space left on device\n"


def test_a_terminal_shows_progress(write):
    screen, terminal = pty.openpty()
    shown = b""
    with start(
        "summarize", write(LONG), stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert run.stdout.read().startswith(b"id ")
    assert b"400,000 rows" in shown


def test_only_reading_a_file_loads_polars():
    modules = "tickstats, tickstats_cli.main, tickstats_cli.serve, tickstats_cli.demo"
    code = f"import sys, {modules}; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
