"""Installs from a wheel and from git, with a C compiler and without, run away from the checkout.

Each is built from just what the image's build is given.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.ports import free_port
from tests.support.service import Server
from tests.support.tools import ROOT, find_program

NO_COMPILER = {"CC": "no-such-compiler"}


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, folder)
    git = [find_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    return folder


def run(context, *words, env):
    env = os.environ | {"TICKSTATS_COMPILED": ""} | env
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, cwd=context, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def install(context, tmp_path_factory):
    @functools.cache
    def site_of(source, has_compiler):
        site, wheels = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("wheels")
        wanted, env = f"git+{context.as_uri()}", {} if has_compiler else NO_COMPILER
        if has_compiler:
            find_program("gcc")
        if source == "wheel":
            built = run(context, "hatchling", "build", "-t", "wheel", "-d", wheels, env=env)
            assert built.returncode == 0, built.stderr
            (wanted,), env = wheels.iterdir(), NO_COMPILER
            assert wanted.name.endswith("-none-any.whl") != has_compiler
        alone = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
        installed = run(context, "pip", "install", *alone, "--target", site, wanted, env=env)
        assert installed.returncode == 0, installed.stderr
        return site

    return site_of


def demo_from(site, compiled=""):
    port = free_port()
    # -S reads no .pth file, so the editable install cannot fill a gap in the wheel.
    command = [sys.executable, "-S", "-c", "from tickstats_cli.main import main; main()"]
    env = {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}", "TICKSTATS_COMPILED": compiled}
    return Server([*command, "demo", "--port", port], port, env, cwd=site)


def test_it_installs_only_our_own_names(install):
    names = {path.name for path in install("wheel", True).iterdir() if path.suffix != ".dist-info"}
    assert names == {"bin", "tickstats", "tickstats_api", "tickstats_cli"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("lane", ["compiled", "python"])
def test_the_demo_runs_from_it_and_names_its_lane(install, source, lane):
    with demo_from(install(source, lane == "compiled")) as demo:
        assert demo.wait_ready().http.get("/statistics").json()["count"] > 0
        page = demo.http.get("/").raise_for_status()
        assets = re.findall(r'(?:src|href)="([^":#]+\.(?:js|css))"', page.text)
        assert assets
        assert [demo.http.get(asset).status_code for asset in assets] == [200] * len(assets)
        ready = demo.http.get("/readyz").json()
        reason = ready["lane_reason"] or ""
        assert (ready["lane"], "C compiler" in reason) == (lane, lane == "python")
        metric = f'tickstats_lane_info{{lane="{lane}",reason="{reason}"}} 1'
        assert metric in demo.http.get("/metrics").text
        assert ("Python lane" in demo.log()) == (lane == "python")
        assert demo.stop() == 0


def test_a_build_that_insists_fails_without_a_compiler(context):
    insisting = NO_COMPILER | {"TICKSTATS_COMPILED": "1"}
    built = run(context, "hatchling", "build", "-t", "wheel", env=insisting)
    assert (built.returncode, "no-such-compiler" in built.stderr) == (1, True)


@pytest.mark.parametrize(
    ("wish", "words"), [("1", "older than its source"), ("yes", "must be 0 or 1")]
)
def test_a_stale_build_or_an_unclear_wish_stops_the_start(install, tmp_path, wish, words):
    site = shutil.copytree(install("wheel", True), tmp_path / "site")
    with (site / "tickstats" / "_compiled" / "scanner.pxi").open("a") as source:
        source.write("# changed\n")
    with demo_from(site, wish) as demo:
        assert (demo.process.wait(60), words in demo.log()) == (1, True)
