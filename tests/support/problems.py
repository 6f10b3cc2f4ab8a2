def problem(response, status, kind=None):
    """Checks that the response is a problem document of that kind, and returns its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    if kind:
        assert document["type"] == f"urn:tickstats:{kind}"
    if status == 503:
        assert int(response.headers["retry-after"]) > 0
    return document["detail"]
