"""Tells a build of older sources from a current one. The build runs this file on its own."""

import hashlib
from pathlib import Path


def source_digest() -> str:
    folder = Path(__file__).parent
    sources = [folder / "extension.pyx", *sorted(folder.glob("*.pxi"))]
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()
