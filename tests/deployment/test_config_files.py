"""The files that only other programs read, judged by those programs."""

import re
import subprocess
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.compose import COMPOSE_FILE, services
from tests.support.tools import ROOT, Unavailable, find_program


def run(*command):
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def docker_compose():
    try:
        return [find_program("docker-compose")]
    except Unavailable:
        plugin = [find_program("docker"), "compose"]
    if subprocess.run([*plugin, "version"], capture_output=True).returncode != 0:
        raise Unavailable("neither docker-compose nor Docker's compose plugin is installed")
    return plugin


def test_docker_compose_accepts_the_file():
    listed = run(*docker_compose(), "-f", COMPOSE_FILE, "--profile=sharded", "config", "--services")
    assert sorted(listed.split()) == sorted(services())


def test_actionlint_accepts_the_workflows():
    assert run(find_program("actionlint"), *ROOT.glob(".github/workflows/*.yml")) == ""


def test_every_dependency_is_pinned_within_its_range():
    lines = re.findall(r"^\w.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = {pin.name: str(pin.specifier).removeprefix("==") for pin in map(Requirement, lines)}
    assert all(pins.values()), "a pin is a version, never a URL"

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            if wanted.name != project["name"]:
                pinned = pins.get(canonicalize_name(wanted.name))
                assert pinned, f"{wanted.name} has no pin: run `make constraints`"
                assert pinned in wanted.specifier, f"{wanted} is pinned at {pinned}"
