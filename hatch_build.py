"""Builds the compiled lane where that is possible. Run as a script, it builds it in place."""

import os
import runpy
import shutil
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

SOURCES = Path(__file__).parent / "consumer" / "tickstats" / "_compiled"


def build(folder: str, flags: tuple[str, ...] = ()) -> Path:
    """Gives the extension's file, somewhere in `folder`."""
    digest = runpy.run_path(str(SOURCES / "digest.py"))["source_digest"]()
    # Debugging information doubles the time. Fused multiply-adds would round unlike NumPy.
    usual = [] if os.name == "nt" else ["-O2", "-g0", "-finline-limit=1000", "-ffp-contract=off"]
    extension = Extension(
        "tickstats._compiled.extension",
        [shutil.copy(SOURCES / "extension.pyx", folder)],
        define_macros=[("TICKSTATS_SOURCE_DIGEST", f'"{digest}"')],
        extra_compile_args=[*usual, *flags],
        extra_link_args=list(flags),
    )
    modules = cythonize([extension], include_path=[str(SOURCES)], quiet=True)
    command = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = folder
    command.ensure_finalized()
    command.run()
    return Path(command.get_ext_fullpath(extension.name))


def put_in_place(built: Path) -> None:
    # Writing over the file would crash a process that has it loaded.
    (SOURCES / built.name).unlink(missing_ok=True)
    shutil.copy(built, SOURCES)


class CompiledLane(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        self._folder = tempfile.TemporaryDirectory()
        wish = os.environ.get("TICKSTATS_COMPILED")
        if wish == "0":
            return
        try:
            built = build(self._folder.name)
        except (BaseError, CCompilerError) as error:
            if wish == "1":
                raise
            self.app.display_warning(f"Going without the compiled lane: {error}")
            return
        if version == "editable":
            put_in_place(built)
        else:
            build_data["force_include"][str(built)] = f"tickstats/_compiled/{built.name}"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self._folder.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        put_in_place(build(scratch))
