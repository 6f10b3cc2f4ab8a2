import os

import pytest

from tickstats import _compiled


@pytest.fixture(autouse=True)
def _needs_the_extension():
    if not _compiled.IS_USABLE:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(_compiled.WHY_UNUSABLE)
