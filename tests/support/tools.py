"""Finding the programs that tests and benchmarks need beside Python."""

import os
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


class Unavailable(Exception):
    """This machine lacks something. A test that raises this skips, or fails under CI=true."""


def find_program(name):
    """The path of a program in this environment, in .cache/tools/bin or on the PATH."""
    folders = [Path(sys.executable).parent, CACHE / "tools" / "bin", *os.get_exec_path()]
    path = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if path is None:
        raise Unavailable(f"{name} is not installed")
    return path
