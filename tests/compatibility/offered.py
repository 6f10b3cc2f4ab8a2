"""What the installed tickstats offers, as lines of text. It looks at public surfaces only.

`python -m tests.compatibility.offered > tests/compatibility/VERSION.txt` records a release.
"""

import inspect
import json
import re
from importlib.metadata import entry_points

import click
from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

import tickstats
from tests.support.kafka import Kafka
from tests.support.service import Service
from tests.support.waiting import wait_until

_POSTS = [
    {"instrument": "IBM.N", "amount": 12.3},
    {"instrument": "BTC/USD", "price": "0.5", "size": 2, "trade_id": 7},
]
_TRANSPORT_HEADERS = {"date", "content-length", "transfer-encoding"}


def library():
    for name in tickstats.__all__:
        exported = getattr(tickstats, name)
        yield from _signature(name, exported)
        for attribute, member in inspect.getmembers(exported, inspect.isfunction):
            if not attribute.startswith("_"):
                yield from _signature(f"{name}.{attribute}", member)
    for name, result in [
        ("aggregate", tickstats.aggregate([("A", 1, 1.0)])["A"]),
        ("rolling", next(iter(tickstats.rolling([(1, 1.0)], 1)))),
    ]:
        yield from _signature(f"result of {name}", type(result))


def _signature(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a constant or an exception
        return
    yield f"{name} requires {[each.name for each in parameters if each.default is each.empty]}"
    for place, each in enumerate(parameters):
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} in place {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by name"
        if each.default is not each.empty and not callable(each.default):
            yield f"{name} takes {each.name}={each.default!r} by default"


def commands():
    (script,) = entry_points(group="console_scripts", name="tickstats")
    main = script.load()
    context = click.Context(main)
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        prefix = command.context_settings.get("auto_envvar_prefix")
        required = [each.opts[-1] for each in command.params if each.required]
        yield f"{name} requires {required}"
        for each in command.params:
            facts, flag = each.to_info_dict(), f"{name} {each.opts[-1]}"
            kind = "a switch" if facts.get("is_flag") else f"an {each.param_type_name}"
            yield from (f"{name} {word} is {kind}" for word in each.opts + each.secondary_opts)
            yield from (f"{flag} may be {choice}" for choice in facts["type"].get("choices", ()))
            if each.multiple:
                yield f"{flag} may be repeated"
            if facts["default"]:
                yield f"{flag} is {json.dumps(facts['default'])} by default"
            if each.multiple and len(facts["default"] or ()) == 1:  # it may not have been before
                yield f"{flag} is {json.dumps(facts['default'][0])} by default"
            if variable := each.envvar or (prefix and f"{prefix}_{each.name.upper()}"):
                yield f"{flag} is also {variable}"


def description(service):
    document = service.http.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route, parameters = f"{method.upper()} {path}", operation["parameters"]
            yield f"{route} requires {[each['name'] for each in parameters if each['required']]}"
            for each in parameters:
                yield f"{route} takes {each['name']}"
                for choice in each["schema"].get("enum", ()):
                    yield f"{route} takes {each['name']}={choice}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from (f"{route} reads {field}" for field in content["schema"]["properties"])
            for status, response in operation["responses"].items():
                yield f"{route} may answer {status}"
                for word in re.findall(r"urn:tickstats:[\w-]+", response["description"]):
                    yield f"{route} may answer {status} {word}"
                for header in response.get("headers", ()):
                    yield f"{route} may answer {status} with {header}"


def answers(service):
    """The service must hold a tick of IBM.N and a refused message."""
    for path, methods in service.http.get("/openapi.json").json()["paths"].items():
        if "get" in methods:
            url = "/bars?instrument=IBM.N" if path == "/bars" else path
            yield from _answer(service, "GET", url.replace("{instrument}", "IBM.N"))
    yield from _answer(service, "GET", "/statistics?decimals=2")
    for method, url in [("GET", "/nowhere"), ("PUT", "/ticks"), ("POST", "/ticks")]:
        yield from _answer(service, method, url)
    for family in text_string_to_metric_families(service.http.get("/metrics").text):
        for sample in family.samples if family.name.startswith("tickstats") else ():
            yield f"metric {sample.name} is of a {family.type}, by {sorted(sample.labels)}"
            for label in sample.labels.keys() & {"outcome", "reason", "le"}:
                yield f"metric {sample.name} has {label}={sample.labels[label]}"


def _answer(service, method, url):
    with service.http.stream(method, url) as response:
        route, media_type = f"{method} {url}", response.headers["content-type"].split(";")[0]
        yield f"{route} gives {response.status_code} {media_type}"
        if url != "/":  # Its validators are the file server's own affair.
            for header in set(response.headers) - _TRANSPORT_HEADERS:
                yield f"{route} gives the header {header}"
        if media_type == "text/event-stream":
            event = next(line for line in response.iter_lines() if line.startswith("data: "))
            yield from _fields(f"{route} gives ", json.loads(event.removeprefix("data: ")))
        elif media_type.endswith("json") and url != "/openapi.json":
            document = json.loads(response.read())
            yield from _fields(f"{route} gives ", document)
            if response.is_error:
                yield f"{route} gives {document['type']}"


def _fields(prefix, document):
    for place, (name, value) in enumerate(document.items()):
        yield f"{prefix}{name} in place {place}, as {type(value).__name__}"
        if value and isinstance(value, list) and isinstance(value[0], dict):
            yield from _fields(f"{prefix}{name}.", value[0])


def records(kafka, topic, now_ms):
    """Each record of the topic: its place, key and headers, and every field of its value."""
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "unused"})
    try:
        consumer.assign([TopicPartition(topic, number, 0) for number in range(3)])
        for record in consumer.consume(len(_POSTS) + 3, 30):
            name = f"record {record.key().decode()} on partition {record.partition()}"
            for header, value in record.headers() or ():
                yield f"{name} has the header {header}: {value.decode()}"
            if record.value() is None:
                yield f"{name} has no value"
                continue
            for field, value in json.loads(record.value()).items():
                yield f"{name} has {field}: {'NOW' if value == now_ms else json.dumps(value)}"
    finally:
        consumer.close()


def everything(kafka):
    topic = kafka.create_topic(3)
    lines = {*library(), *commands()}
    with Service("--brokers", kafka.address, "--topic", topic, "--dedupe", "trade_id") as service:
        now_ms = int(service.wait_ready().http.get("/statistics").headers["tickstats-as-of"])
        service.http.delete("/ticks").raise_for_status()
        for tick in _POSTS:
            service.http.post("/ticks", json=tick | {"timestamp": now_ms}).raise_for_status()
        lines.update(records(kafka, topic, now_ms))
        producer = Producer({"bootstrap.servers": kafka.address})
        producer.produce(topic, b"junk", partition=0)
        producer.flush(30)
        wait_until(lambda: service.http.get("/rejects").json()["total"])
        lines.update(description(service), answers(service))
    return lines


if __name__ == "__main__":
    with Kafka() as broker:
        print(*sorted(everything(broker)), sep="\n")
