"""--read-token."""

import pytest

from tests.support.problems import problem

READER, WRITER = {"Authorization": "Bearer look"}, {"Authorization": "Bearer write"}


@pytest.fixture
def api(start_api):
    return start_api(read_token="look", token="write", cors_origins=["https://desk.example"])


def test_every_route_but_the_probes_is_guarded_and_described_so(api):
    described = api.http.get("/openapi.json", headers=READER).json()["paths"]
    for path, methods in described.items():
        for method, operation in methods.items():
            status = api.http.request(method, path.replace("{instrument}", "A")).status_code
            is_open = path in ("/healthz", "/readyz")
            assert status == (200 if is_open else 401), path
            assert ("security" in operation) == ("401" in operation["responses"]) == (not is_open)
    for path in ["/static/main.js", "/nowhere", "/statistics?windw=1s"]:
        response = api.http.get(path)
        assert "--read-token" in problem(response, 401, "unauthorized")
        assert response.headers["www-authenticate"].startswith("Basic realm=")


@pytest.mark.parametrize("path", ["/statistics", "/", "/static/main.js", "/metrics", "/stream"])
def test_either_token_reads_as_a_bearer_token_or_a_password(api, path):
    for token in ["look", "write"]:
        assert api.http.head(path, headers={"Authorization": f"Bearer {token}"}).status_code == 200
        assert api.http.head(path, auth=("anyone", token)).status_code == 200


def test_nothing_else_reads(api):
    assert problem(api.http.get("/statistics", auth=("look", "")), 401)
    for offered in [b"Bearer", b"Bearer loo", b"Basic look", b"Basic \xff=", b"Other look"]:
        assert problem(api.http.get("/statistics", headers={"Authorization": offered}), 401)


def test_only_the_write_token_writes_and_never_as_a_password(api):
    assert "--token" in problem(api.post(headers=READER), 401)
    assert "--token" in problem(api.http.get("/rejects", headers=READER), 401)
    for password in ["look", "write"]:
        assert problem(api.http.delete("/ticks", auth=("", password)), 401)
    assert api.post(headers=WRITER).status_code == 201


def test_a_page_on_an_allowed_origin_may_send_the_token(api):
    desk = {"Origin": "https://desk.example"}
    asks = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization",
    }
    assert api.http.options("/statistics", headers=desk | asks).status_code == 200
    for headers, status in [(desk, 401), (desk | READER, 200)]:
        response = api.http.get("/statistics", headers=headers)
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == "https://desk.example"


def test_a_remembered_password_is_not_lent_to_every_origin(start_api):
    api = start_api(read_token="look", cors_origins=["*"])
    response = api.http.get("/statistics", headers=READER | {"Origin": "https://any.example"})
    assert response.headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-credentials" not in response.headers


def test_without_a_write_token_the_read_token_shows_the_rejects(start_api):
    api = start_api(read_token="look")
    assert problem(api.http.get("/rejects"), 401)
    assert api.http.get("/rejects", headers=READER).json()["total"] == 0


def test_only_the_dashboards_own_files_are_served(api):
    script = api.http.get("/static/main.js", headers=READER)
    assert script.headers["content-type"].startswith("text/javascript")
    assert "default-src 'none'" in script.headers["content-security-policy"]
    for name in ["", "missing.js", "%2e%2e/app.py", "%2e%2e%2fapp.py", "%00", "x" * 5_000]:
        assert problem(api.http.get(f"/static/{name}", headers=READER), 404, "not-found")
