"""The flags that say how to read other people's messages."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any, get_args
from zoneinfo import ZoneInfo

import click

from tickstats._decode.format import Format
from tickstats._decode.mapping import FIELD_NAMES, OWN_FORMAT, PRESETS, Condition, Mapping
from tickstats._decode.protocol import Identity
from tickstats._decode.registry.client import RegistrySettings
from tickstats._decode.times import NS_PER_UNIT
from tickstats._decode.values import DECIMAL_TEXT, show
from tickstats_cli.parameters import TEXT_PER_LINE
from tickstats_cli.process import hide_secrets

Command = Callable[..., Any]


def _parse_fields(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for text in texts:
        name, _equals, path = text.partition("=")
        name = "amount" if name == "price" else name
        if name not in FIELD_NAMES or not path:
            names = ", ".join(FIELD_NAMES)
            raise click.BadParameter(f"{show(text)} is not NAME=PATH, with NAME one of {names}")
        if paths.setdefault(name, path) != path:
            raise click.BadParameter(f"{name} is given twice")
    return paths


def _parse_conditions(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> tuple[Condition, ...]:
    conditions = []
    for text in texts:
        left, equals, value = text.partition("=")
        path = left.removesuffix("!")
        if not equals or not path or path[-1] in "<>" or value.startswith("="):
            raise click.BadParameter(f"{show(text)} is not PATH=VALUE or PATH!=VALUE")
        conditions.append(Condition(path, (value,), negated=path != left))
    return tuple(conditions)


def _parse_tests(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> tuple[Condition, ...]:
    for text in texts:
        if not re.fullmatch(r"[^=]*[^=!<>]=(?!=).*", text):
            raise click.BadParameter(f"{show(text)} is not PATH=VALUE")
    return _parse_conditions(context, parameter, texts)


def _parse_buy(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> Condition | None:
    tests = _parse_tests(context, parameter, texts)
    if len({test.path for test in tests}) > 1:
        raise click.BadParameter("when it is repeated, each must have the same PATH")
    return Condition(tests[0].path, tuple(test.values[0] for test in tests)) if tests else None


def _one_preset(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> str:
    if len(set(names)) > 1:
        raise click.BadParameter(
            f"{' and '.join(dict.fromkeys(names))} cannot both apply to every topic."
            " Give each topic its own [[feed]] in a --config file."
        )
    return names[0]


def _parse_zone(_: click.Context, __: click.Parameter, name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(
            f"{show(name)} is not a time zone such as America/New_York"
        ) from None


def _parse_scale(_: click.Context, __: click.Parameter, text: str | None) -> Decimal | None:
    if text is None:
        return None
    if not (len(text) <= 40 and DECIMAL_TEXT.fullmatch(text) and 1e-30 <= float(text) <= 1e30):
        raise click.BadParameter(f"{show(text)} is not a number from 1e-30 to 1e30, such as 0.01")
    return Decimal(text).normalize()


_MAPPING_OPTIONS = (
    click.option(
        "--format",
        type=click.Choice(list(PRESETS)),
        multiple=True,
        default=[OWN_FORMAT],
        callback=_one_preset,
        show_default=True,
        help="The feed that the messages come from. The flags below override it.",
    ),
    click.option(
        "--field",
        type=TEXT_PER_LINE,
        multiple=True,
        metavar="NAME=PATH",
        callback=_parse_fields,
        help=f"Where a field is. NAME is one of {', '.join(FIELD_NAMES)}. Repeatable.",
    ),
    click.option("--each", metavar="PATH", help="Where the trades are in a message."),
    click.option(
        "--where",
        type=TEXT_PER_LINE,
        multiple=True,
        metavar="PATH=VALUE",
        callback=_parse_conditions,
        help="Keep only such trades; PATH!=VALUE leaves them out. Repeatable; all must hold.",
    ),
    click.option(
        "--time-unit",
        type=click.Choice(list(NS_PER_UNIT)),
        help="The unit of epoch timestamps.  [default: told by magnitude]",
    ),
    click.option(
        "--price-scale",
        metavar="FACTOR",
        callback=_parse_scale,
        help="Multiplies each price: 0.01 for a feed in cents.",
    ),
    click.option(
        "--buy-when",
        type=TEXT_PER_LINE,
        multiple=True,
        metavar="PATH=VALUE",
        callback=_parse_buy,
        help="The aggressor bought where this holds, and sold where PATH has another value.",
    ),
    click.option(
        "--signed-size",
        is_flag=True,
        help="A negative size is a sell of that magnitude, and a positive one a buy.",
    ),
    click.option(
        "--cancel-when",
        type=TEXT_PER_LINE,
        multiple=True,
        metavar="PATH=VALUE",
        callback=_parse_tests,
        help="Such a message cancels the trade that its fields name. Repeatable; any will do.",
    ),
)

_TOPIC_OPTIONS = (
    click.option(
        "--timezone",
        metavar="ZONE",
        callback=_parse_zone,
        help="The zone of times that have no offset.  [default: they are refused]",
    ),
    click.option(
        "--schema-registry",
        envvar="TICKSTATS_SCHEMA_REGISTRY",
        metavar="URL",
        help="Read Avro, Protobuf and JSON Schema. The URL may hold user:password@.",
    ),
    click.option(
        "--schema-registry-setting",
        envvar="TICKSTATS_SCHEMA_REGISTRY_SETTING",
        type=TEXT_PER_LINE,
        multiple=True,
        metavar="KEY=VALUE",
        help="A setting of the registry's client, such as ssl.ca.location. Repeatable.",
    ),
    click.option(
        "--dedupe",
        type=click.Choice(get_args(Identity)),
        help="Count only the first tick of each instrument with this field's value.",
    ),
)


_MAPPING_FLAGS = (
    *("format", "field", "each", "where", "time_unit", "price_scale"),
    *("buy_when", "signed_size", "cancel_when"),
)
FORMAT_FLAGS = (*_MAPPING_FLAGS, "timezone", "schema_registry", "schema_registry_setting", "dedupe")


def mapping_options(command: Command) -> Command:
    """Adds the mapping flags, and passes them as `format: Format`. Paths are not yet checked."""
    return _with_format(command, _MAPPING_OPTIONS, _MAPPING_FLAGS, _mapping_format)


def topic_format_options(command: Command) -> Command:
    """The mapping flags and those that only a topic has, passed as a checked `format: Format`."""
    return _with_format(command, _MAPPING_OPTIONS + _TOPIC_OPTIONS, FORMAT_FLAGS, topic_format)


def file_or_topic_format_options(command: Command) -> Command:
    """The same for a command whose FILE, if given, may have columns in place of paths."""
    return _with_format(
        command,
        _MAPPING_OPTIONS + _TOPIC_OPTIONS,
        FORMAT_FLAGS,
        lambda given: topic_format(given, has_paths=not click.get_current_context().params["file"]),
    )


def _with_format(
    command: Command,
    options: tuple[Callable[[Command], Command], ...],
    names: tuple[str, ...],
    build: Callable[[dict[str, Any]], Format],
) -> Command:
    @functools.wraps(command)
    def with_format(*args: Any, **given: Any) -> Any:
        format = build({name: given.pop(name) for name in names})
        return command(*args, format=format, **given)

    decorated: Command = with_format
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def _mapping_format(given: dict[str, Any]) -> Format:
    if given["buy_when"] and given["signed_size"]:
        raise click.UsageError("--buy-when and --signed-size both give the side: choose one")
    flags = Mapping(
        **{name: given[name] for name in _MAPPING_FLAGS if name not in ("format", "field")}
    )
    return Format(given["format"], flags.with_fields(given["field"]))


def topic_format(given: dict[str, Any], *, has_paths: bool = True) -> Format:
    """From the parsed values of FORMAT_FLAGS."""
    format = _mapping_format(given)
    if has_paths:
        check_paths(format)
    if given["dedupe"] == "trade_id" and format.preset != OWN_FORMAT:
        _require_trade_id(format)
    registry = _registry(given["schema_registry"], given["schema_registry_setting"])
    return replace(format, dedupe=given["dedupe"], registry=registry, timezone=given["timezone"])


def _registry(urls: str | None, settings: tuple[str, ...]) -> RegistrySettings | None:
    if urls is None:
        if settings:
            raise click.UsageError("--schema-registry-setting needs --schema-registry")
        return None
    try:
        registry = RegistrySettings.parse(urls, settings)
    except ValueError as error:
        raise click.UsageError(f"--schema-registry: {error}") from None
    hide_secrets(registry.secrets)
    return registry


def _require_trade_id(format: Format) -> None:
    if any(mapping.trade_id is None for mapping in format.mappings):
        raise click.UsageError(
            f"--dedupe trade_id: {format.preset} sends no trade id;"
            " name one with --field trade_id=PATH"
        )


def check_paths(format: Format) -> None:
    """For commands that read messages, where a path is dotted rather than a column's name."""
    try:
        format.decoder()
    except ValueError as error:
        raise click.UsageError(str(error)) from None
