"""The wheel, built from just what the image's build is given, and run away from the checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.ports import free_port
from tests.support.service import Server
from tests.support.tools import ROOT


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    context, site = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("site")
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, context / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, context)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=context, check=True
    )
    (wheel,) = context.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


def test_it_installs_only_our_own_names(unpacked):
    names = {path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"}
    assert names == {"tickstats", "tickstats_api", "tickstats_cli"}


def test_the_demo_runs_from_it(unpacked):
    port = free_port()
    # -S reads no .pth file, so the editable install cannot fill a gap in the wheel.
    command = [sys.executable, "-S", "-c", "from tickstats_cli.main import main; main()"]
    path = {"PYTHONPATH": f"{unpacked}:{sysconfig.get_path('purelib')}"}
    with Server([*command, "demo", "--port", port], port, path, cwd=unpacked) as demo:
        assert demo.wait_ready().http.get("/statistics").json()["count"] > 0
        page = demo.http.get("/").raise_for_status()
        assets = re.findall(r'(?:src|href)="([^":#]+\.(?:js|css))"', page.text)
        assert assets
        assert [demo.http.get(asset).status_code for asset in assets] == [200] * len(assets)
        assert demo.stop() == 0
