from tests.api.conftest import api, start_api
from tests.files.conftest import run, small_blocks, write

__all__ = ["api", "run", "small_blocks", "start_api", "write"]
