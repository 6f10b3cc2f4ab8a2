"""The tutorial, the README's queries and the library's examples, run as they are written."""

import contextlib
import doctest
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.manual import code_blocks
from tests.support.ports import free_port
from tests.support.service import Server, Service
from tests.support.tools import ROOT, find_program

# This environment and the `kafka` fixture stand in for these steps.
SET_UP = ("1. Install tickstats", "2. Start Kafka")


def environment():
    folders = [Path(find_program(name)).parent for name in ("tickstats", "curl")]
    return {"PATH": os.pathsep.join(map(str, [*folders, *os.get_exec_path()])), "no_proxy": "*"}


def shell(command, folder):
    return subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )


def check_transcript(text, folder):
    command, _, expected = text.removeprefix("$ ").partition("\n")
    ran = shell(command, folder)
    # curl reports each try that it repeats, and its progress, on standard error.
    printed = ran.stdout if command.startswith("curl") else ran.stdout + ran.stderr
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    matches = doctest.OutputChecker().check_output(expected, printed, options)
    assert matches, f"{command}\n{ran.stdout}{ran.stderr}"
    assert (ran.returncode != 0) == ("Error:" in expected), ran.stderr


def test_the_tutorial_gives_the_output_that_it_shows(kafka, tmp_path):
    port, service, transcripts = free_port(), None, 0
    steps = [block for block in code_blocks("docs/tutorial.md") if block.heading not in SET_UP]
    with contextlib.ExitStack() as cleanup:
        for block in steps:
            text = block.text.replace("localhost:9092", kafka.address)
            text = text.replace("localhost:8000", f"127.0.0.1:{port}")
            if block.language == "console":
                check_transcript(text, tmp_path)
                transcripts += 1
            elif block.language == "sh":
                assert service is None or service.stop(signal.SIGINT) == 0
                variables = environment() | {"TICKSTATS_PORT": str(port)}
                server = Server(["bash", "-c", f"exec {text}"], port, variables, tmp_path)
                service = cleanup.enter_context(server).wait_listening()
            else:
                (name,) = re.findall(r"as\s+`(.+)`:$", block.lead_in)
                (tmp_path / name).write_text(text)
    assert transcripts >= 9


def test_the_readmes_queries_have_answers_in_the_demo(tmp_path):
    (queries,) = [block.text for block in code_blocks("README.md") if block.text.startswith("curl")]
    assert "window=24h" in queries
    assert "window=session" in queries
    with Service(command="demo") as demo:
        demo.wait_ready()
        for query in queries.replace("localhost:8000", f"127.0.0.1:{demo.port}").splitlines():
            ran = shell(query.replace("curl", "curl -fsS --retry 20", 1), tmp_path)
            assert ran.returncode == 0, query + ran.stderr
            answer = json.loads(ran.stdout)
            assert answer.get("count") or answer.get("instruments") or answer["bars"]


@pytest.mark.parametrize("page", ["docs/library.md", "docs/files.md"])
def test_the_librarys_example_passes_its_own_assertions(page):
    example = next(block.text for block in code_blocks(page) if block.language == "python")
    assert "assert " in example
    exec(example, {})


def test_the_readmes_lead_over_exact_windows_is_that_over_the_fastest():
    readme, measured = ((ROOT / page).read_text() for page in ("README.md", "docs/performance.md"))
    (claim,) = re.findall(r"^\|.*exact window.*\|(.*)\|$", readme, re.MULTILINE)
    ratios = re.findall(r"÷ the faster of Deephaven and csp \| ([\d.]+)", measured)
    least = min(map(float, re.findall(r"([\d.]+) times", claim)))
    assert list(map(float, ratios)) == [pytest.approx(least, abs=0.051)]
