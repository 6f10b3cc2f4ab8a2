"""The flags that say how to read other people's messages."""

import functools
import re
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
from tickstats_cli.parameters import Command, Parsed, together
from tickstats_cli.process import hide_secrets


def _field(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    name = "amount" if name == "price" else name
    if name not in FIELD_NAMES or not path:
        raise ValueError(
            f"{show(text)} is not NAME=PATH, with NAME one of {', '.join(FIELD_NAMES)}"
        )
    return name, path


def _condition(text: str) -> Condition:
    left, equals, value = text.partition("=")
    path = left.removesuffix("!")
    if not equals or not path or path[-1] in "<>" or value.startswith("="):
        raise ValueError(f"{show(text)} is not PATH=VALUE or PATH!=VALUE")
    return Condition(path, (value,), negated=path != left)


def _equality(text: str) -> Condition:
    if not re.fullmatch(r"[^=]*[^=!<>]=(?!=).*", text):
        raise ValueError(f"{show(text)} is not PATH=VALUE")
    return _condition(text)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{show(name)} is not a time zone such as America/New_York") from None


def _scale(text: str) -> Decimal:
    if not (len(text) <= 40 and DECIMAL_TEXT.fullmatch(text) and 1e-30 <= float(text) <= 1e30):
        raise ValueError(f"{show(text)} is not a number from 1e-30 to 1e30, such as 0.01")
    return Decimal(text).normalize()


def _one_path_each(_: object, __: object, fields: tuple[tuple[str, str], ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in fields:
        if paths.setdefault(name, path) != path:
            raise click.BadParameter(f"{name} is given twice")
    return paths


def _one_condition(_: object, __: object, tests: tuple[Condition, ...]) -> Condition | None:
    if len({test.path for test in tests}) > 1:
        raise click.BadParameter("when it is repeated, each must have the same PATH")
    return Condition(tests[0].path, tuple(test.values[0] for test in tests)) if tests else None


def _one_preset(_: object, __: object, names: tuple[str, ...]) -> str:
    if len(set(names)) > 1:
        raise click.BadParameter(
            f"{' and '.join(dict.fromkeys(names))} cannot both apply to every topic."
            " Give each topic its own [[feed]] in a --config file."
        )
    return names[0]


_mapping_options = together(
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
        type=Parsed("NAME=PATH", _field),
        multiple=True,
        callback=_one_path_each,
        help=f"Where a field is. NAME is one of {', '.join(FIELD_NAMES)}. Repeatable.",
    ),
    click.option("--each", metavar="PATH", help="Where the trades are in a message."),
    click.option(
        "--where",
        type=Parsed("PATH=VALUE", _condition),
        multiple=True,
        help="Keep only such trades; PATH!=VALUE leaves them out. Repeatable; all must hold.",
    ),
    click.option(
        "--time-unit",
        type=click.Choice(list(NS_PER_UNIT)),
        help="The unit of epoch timestamps.  [default: told by magnitude]",
    ),
    click.option(
        "--price-scale",
        type=Parsed("FACTOR", _scale),
        help="Multiplies each price: 0.01 for a feed in cents.",
    ),
    click.option(
        "--buy-when",
        type=Parsed("PATH=VALUE", _equality),
        multiple=True,
        callback=_one_condition,
        help="The aggressor bought where this holds, and sold where PATH has another value.",
    ),
    click.option(
        "--signed-size",
        is_flag=True,
        help="A negative size is a sell of that magnitude, and a positive one a buy.",
    ),
    click.option(
        "--cancel-when",
        type=Parsed("PATH=VALUE", _equality),
        multiple=True,
        help="Such a message cancels the trade that its fields name. Repeatable; any will do.",
    ),
)

_topic_options = together(
    click.option(
        "--timezone",
        type=Parsed("ZONE", _zone),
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
        type=Parsed("KEY=VALUE"),
        multiple=True,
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

    @functools.wraps(command)
    def with_format(**given: Any) -> Any:
        format = _mapping_format({name: given.pop(name) for name in _MAPPING_FLAGS})
        return command(format=format, **given)

    return _mapping_options(with_format)


def topic_format_options(command: Command, *, may_read_table: bool = False) -> Command:
    """The same with the flags that only a topic has, and with the paths checked.

    `may_read_table`: the command's FILE, if it is given, may have columns in place of paths.
    """

    @functools.wraps(command)
    def with_format(**given: Any) -> Any:
        flags = {name: given.pop(name) for name in FORMAT_FLAGS}
        format = topic_format(flags, has_paths=not (may_read_table and given["file"]))
        return command(format=format, **given)

    return _mapping_options(_topic_options(with_format))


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
        try:
            format.decoder()
        except ValueError as error:
            raise click.UsageError(str(error)) from None
    lacks_id = any(mapping.trade_id is None for mapping in format.mappings)
    if given["dedupe"] == "trade_id" and format.preset != OWN_FORMAT and lacks_id:
        raise click.UsageError(
            f"--dedupe trade_id: {format.preset} sends no trade id;"
            " name one with --field trade_id=PATH"
        )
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
