"""Fuzzes the scanner against the Python decoder, under AddressSanitizer: `make fuzz`.

It builds a copy of the extension for that, and starts itself again with the sanitizer loaded.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from random import Random

import click

from tests.support.tools import CACHE, ROOT

FLAGS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


@click.command()
@click.option("--seconds", default=600, show_default=True)
@click.option("--seed", type=int, help="Repeats a run.  [default: the time]")
def main(seconds, seed):
    """Compare the two lanes on damaged messages. Needs GCC on Linux."""
    seed = int(time.time()) if seed is None else seed
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        _fuzz(seconds, seed)
        return
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    with tempfile.TemporaryDirectory() as site:
        shutil.copytree(ROOT / "consumer" / "tickstats", f"{site}/tickstats")
        shutil.copytree(_sanitized_build(), f"{site}/tickstats/_compiled", dirs_exist_ok=True)
        environment = {
            "LD_PRELOAD": library,
            "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at its exit.
            "PYTHONMALLOC": "malloc",
            "PYTHONPATH": site,
            "TICKSTATS_COMPILED": "1",
        }
        command = [sys.executable, "-m", __spec__.name, f"--seconds={seconds}", f"--seed={seed}"]
        sys.exit(subprocess.run(command, cwd=ROOT, env=os.environ | environment).returncode)


def _sanitized_build():
    from tickstats._compiled.digest import source_digest

    folder = CACHE / "fuzz" / source_digest()[:16]
    if not any(folder.glob("*.so")):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copy(runpy.run_path(ROOT / "hatch_build.py")["build"](scratch, FLAGS), folder)
    return folder


def _fuzz(seconds, seed):
    from tests.compiled.messages import DEDUPES, FEEDS, Lanes, make_records
    from tickstats import _compiled

    assert _compiled.extension.__file__.startswith(os.environ["PYTHONPATH"])
    click.echo(f"Seed {seed}")
    random, end_s = Random(seed), time.monotonic() + seconds
    cases = [
        (Lanes(flags + dedupe, trade_ids), shape)
        for flags, shape in FEEDS.items()
        for dedupe in DEDUPES
        for trade_ids in (False, True)
    ]
    count = scanned = 0
    while time.monotonic() < end_s:
        lanes, shape = random.choice(cases)
        are_alike = random.random() < 0.5
        records = make_records(random, shape, 100, 0.7 if are_alike else 0.95, are_alike)
        # Alone, a message ends where its allocation does, so the sanitizer sees any overrun.
        scanned += sum(lanes.scanned_share([record]) for record in records)
        lanes.compare(records)
        count += len(records)
    click.echo(f"The lanes agreed on {count:,} messages, of which the scanner took {scanned:,.0f}")


if __name__ == "__main__":
    main()
