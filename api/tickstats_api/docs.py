"""The page at /docs, made from the OpenAPI description. static/docs.js runs its examples."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from tickstats_api.backend import Backend
from tickstats_api.operations import Json

_MAX_CHOICES_SHOWN = 6
# The script puts in this service's address and one of its instruments.
_BASE = '<span class="base">http://localhost:8000/</span>'
_NAME = '<span class="name">IBM.N</span>'
_TICK = """'{"instrument": "IBM.N", "price": 214.7, "size": 100, "timestamp": '$(date +%s)'}'"""

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>API · tickstats</title>
<link rel="icon" href="static/icon.svg">
<script src="static/theme.js"></script>
<link rel="stylesheet" href="static/page.css">
<link rel="stylesheet" href="static/docs.css">
<script type="module" src="static/docs.js"></script>
</head>
<body>
<header class="top">
<h1><img src="static/icon.svg" alt="" width="24" height="24">API {version}</h1>
<div class="tools"><a href="./">Dashboard</a><a href="openapi.json">OpenAPI</a></div>
</header>
<main>
<nav aria-label="Routes">{contents}</nav>
<div>
<p>{summary}. {description} The examples that read show this service's own answers. Those that
write run only if you paste them into a shell.</p>
{routes}
</div>
</main>
</body>
</html>
"""


def render_docs(description: Json, backend: Backend) -> str:
    schemas, contents, routes = description["components"]["schemas"], [], []
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            anchor, title = operation["operationId"], f"<b>{method.upper()}</b> {escape(path)}"
            contents.append(f'<a href="#{anchor}">{title}</a>')
            routes += [
                f'<section id="{anchor}" class="panel"><h2>{title}</h2>',
                f"<p>{_prose(operation['summary'])}.</p>",
                _example(method.upper(), path, operation, backend),
                *_reference(operation, schemas),
                "</section>",
            ]
    about = {key: escape(description["info"][key]) for key in ("version", "summary", "description")}
    return _PAGE.format(contents="\n".join(contents), routes="\n".join(routes), **about)


def _example(method: str, path: str, operation: Json, backend: Backend) -> str:
    if method != "GET" and (reason := backend.service.why_no_writes):
        return f'<p class="note">This service answers 403 here, because {_prose(reason)}.</p>'
    url = _BASE + escape(path[1:]).replace("{instrument}", _NAME)
    for parameter in operation["parameters"]:
        if parameter["in"] == "query" and parameter["required"]:
            url += f"?{parameter['name']}={_NAME}"
        elif parameter["name"] == "limit":
            url += "?sort=-count&amp;limit=1"
    status, reply = next(iter(operation["responses"].items()))
    is_stream = "text/event-stream" in reply.get("content", ())
    flags = "-sN" if is_stream else "-s" if method == "GET" else f"-i -X {method}"
    lines = [f"""curl {flags} '<span class="url">{url}</span>'"""]
    token = _token_variable(operation, backend)
    if token:
        lines.append(escape(f'-H "Authorization: Bearer ${token}"'))
    if "requestBody" in operation:
        lines += [escape("-H 'Content-Type: application/json'"), escape(f"-d {_TICK}")]
    command = " \\\n  ".join(lines) + (" | head -n 1" if is_stream else "")
    # A browser has the read token at most.
    is_live = method == "GET" and token != "TICKSTATS_TOKEN"
    return (
        f'<pre class="request">{command}</pre>'
        f'<pre class="answer" tabindex="0"{" data-live" * is_live}>'
        f"{status}: {escape(reply['description'])}</pre>"
    )


def _token_variable(operation: Json, backend: Backend) -> str | None:
    if "security" not in operation:
        return None
    if backend.token and {"password": []} not in operation["security"]:
        return "TICKSTATS_TOKEN"
    return "TICKSTATS_READ_TOKEN" if backend.read_token else None


def _reference(operation: Json, schemas: Json) -> Iterator[str]:
    if parameters := operation["parameters"]:
        rows = [
            (one["name"], _type(one["schema"]), "Required. " * one["required"] + one["description"])
            for one in parameters
        ]
        yield f"<h3>Parameters</h3>{_list(rows)}"
    for content in operation.get("requestBody", {}).get("content", {}).values():
        yield f"<h3>Body</h3>{_list(_fields(content['schema'], schemas))}"
    replies = operation["responses"]
    success = next(iter(replies.values()))
    body = success.get("content", {}).get("application/json", {}).get("schema", {})
    headers = success.get("headers", {}).items()
    for title, rows in {
        "Fields of the answer": list(_fields(body, schemas)),
        "Headers of the answer": [(n, _type(h["schema"]), h["description"]) for n, h in headers],
        "Statuses": [(status, "", reply["description"]) for status, reply in replies.items()],
    }.items():
        if rows:
            yield f"<details><summary>{title}</summary>{_list(rows)}</details>"


def _fields(schema: Json, schemas: Json, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    schema = schema.get("oneOf", [schema])[0]
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, _type(field), field.get("description", "")
        yield from _fields(field.get("items", {}), schemas, f"{prefix}{name}[].")


def _type(schema: Json) -> str:
    if 0 < len(schema.get("enum", ())) <= _MAX_CHOICES_SHOWN:
        return " or ".join(map(str, schema["enum"]))
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}"
    kinds = [*map(_type, schema.get("anyOf", ()))] or schema.get("type", [])
    if "$ref" in schema:
        return "object"
    return kinds if isinstance(kinds, str) else " or ".join(kinds)


def _list(rows: Iterable[Sequence[str]]) -> str:
    entries = (
        f"<dt><code>{escape(name)}</code> {escape(kind)}</dt><dd>{_prose(text)}</dd>"
        for name, kind, text in rows
    )
    return f"<dl>{''.join(entries)}</dl>"


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
