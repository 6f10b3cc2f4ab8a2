import pytest

from tests.support.ports import free_port
from tests.support.service import Service


@pytest.mark.parametrize(
    ("wish", "flags", "reason"),
    [
        ("1", [], None),
        ("0", [], "TICKSTATS_COMPILED=0"),
        ("1", ["--schema-registry", "http://127.0.0.1:PORT"], "--schema-registry"),
    ],
)
def test_the_service_says_which_lane_it_reads_on_and_why(wish, flags, reason):
    flags = [flag.replace("PORT", str(free_port())) for flag in flags]
    with Service("--embedded", *flags, env={"TICKSTATS_COMPILED": wish}) as service:
        ready = service.wait_listening().http.get("/readyz").json()
        if reason:
            assert (ready["lane"], reason in ready["lane_reason"]) == ("python", True)
            assert f"Python lane, which is slower: {ready['lane_reason']}" in service.log()
        else:
            assert (ready["lane"], ready["lane_reason"]) == ("compiled", None)
            assert "Reading on the compiled lane" in service.log()
        assert "is ignored" not in service.log()
