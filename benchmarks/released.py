"""The last release, unpacked from git and run on this environment's libraries."""

import functools
import subprocess
import sys
from pathlib import Path

from tests.support.tools import CACHE, ROOT, Unavailable

COMMIT = "90bb3f6"
_PACKAGES = ("consumer", "api", "cli")


@functools.cache
def released_paths() -> list[str]:
    folder = CACHE / f"released-{COMMIT}"
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", COMMIT, *_PACKAGES], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        raise Unavailable(f"this checkout lacks commit {COMMIT}, with which it is compared")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return [str(folder / package) for package in _PACKAGES]


@functools.cache
def released_command() -> str:
    paths = released_paths()
    script = Path(paths[0]).with_name("tickstats")
    script.write_text(
        f"#!{sys.executable}\nimport sys\nsys.path[:0] = {paths!r}\n"
        "from tickstats_cli.main import main\nmain()\n"
    )
    script.chmod(0o755)
    return str(script)
