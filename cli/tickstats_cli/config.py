"""`--config FILE`: flags from a TOML file, and topics that have a format of their own."""

import difflib
import functools
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tickstats._decode.format import Format
from tickstats._decode.values import show
from tickstats._ticks import MAX_INSTRUMENT_CHARS
from tickstats_cli.kafka_options import topic_name
from tickstats_cli.mapping_options import FORMAT_FLAGS, topic_format
from tickstats_cli.parameters import Command, is_typed

Table = dict[str, Any]


def config_option(command: Command) -> Command:
    """Adds --config to a command with `topic_format_options`, and passes `feeds` by topic."""

    @functools.wraps(command)
    def with_feeds(config: list[Table], **given: Any) -> Any:
        context = click.get_current_context()
        feeds: dict[str, Format] = {}
        for number, table in enumerate(config, start=1):
            try:
                topic, format = _feed(context, table)
                if topic in feeds:
                    raise click.UsageError(f"the topic {topic} already has a feed")
            except click.UsageError as error:
                cause = error.format_message()
                raise click.UsageError(f"[[feed]] {number} of --config: {cause}") from None
            feeds[topic] = format
        return command(feeds=feeds, **given)

    return click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        is_eager=True,
        callback=_load,
        help="A TOML file of flags, and of topics that each have their own format.",
    )(with_feeds)


def all_topics(named: Collection[str], feeds: Collection[str]) -> tuple[str, ...]:
    """The feeds' topics and those of --topic, whose default gives way to any feed."""
    is_default = (
        click.get_current_context().get_parameter_source("topic") is ParameterSource.DEFAULT
    )
    return tuple(sorted({*feeds, *(() if feeds and is_default else named)}))


def chosen_topics(named: Collection[str], feeds: Collection[str]) -> tuple[str, ...]:
    """For a command that is given the service's --config: --topic picks among its feeds."""
    return all_topics(named, () if is_typed("topic") else feeds)


def only_format(topics: Sequence[str], feeds: dict[str, Format], usual: Format) -> Format:
    if feeds and len(topics) > 1:
        choices = " or ".join(topics)
        raise click.UsageError(f"Say which feed the file is of, with --topic {choices}.")
    return feeds.get(topics[0], usual)


def _load(context: click.Context, _: click.Parameter, path: Path | None) -> list[Table]:
    """Makes the top-level keys the defaults of the other flags, and returns the feeds' tables."""
    if path is None:
        return []
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"{path} cannot be read as TOML: {error}") from None
    feeds = table.pop("feed", [])
    if not isinstance(feeds, list) or not all(isinstance(feed, dict) for feed in feeds):
        raise click.BadParameter("each feed must start with [[feed]], in two pairs of brackets")
    # The service's file also serves the commands that have only some of its flags.
    group = context.find_root().command
    serve = group.get_command(context, "serve") if isinstance(group, click.Group) else None
    options = _options(serve or context.command) | _options(context.command)
    context.default_map = {
        str(option.name): value for option, value in _as_typed(table, options).items()
    }
    return feeds


def _feed(context: click.Context, table: Table) -> tuple[str, Format]:
    """What a feed does not set is as for any other topic."""
    table = dict(table)
    topic, prefix = table.pop("topic", None), table.pop("prefix", "")
    if not isinstance(topic, str):
        raise click.UsageError('it needs one topic, as in topic = "trades"')
    if not (isinstance(prefix, str) and len(prefix) < MAX_INSTRUMENT_CHARS):
        raise click.UsageError(f"prefix must be text of under {MAX_INSTRUMENT_CHARS} characters")
    try:
        topic_name(topic)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    options = _options(context.command)
    own = {key: option for key, option in options.items() if option.name in FORMAT_FLAGS}
    if misplaced := table.keys() & (options.keys() - own.keys()):
        raise click.UsageError(f"{min(misplaced)} is for all topics: put it above the first feed")
    values = {
        str(option.name): option.process_value(context, value)
        for option, value in _as_typed(table, own, also=("topic", "prefix")).items()
    }
    return topic, replace(topic_format(context.params | values), prefix=prefix)


def _options(command: click.Command) -> dict[str, click.Option]:
    return {
        flag.removeprefix("--"): option
        for option in command.params
        for flag in option.opts
        if isinstance(option, click.Option) and flag.startswith("--") and flag != "--config"
    }


def _as_typed(
    table: Table, options: dict[str, click.Option], also: Collection[str] = ()
) -> dict[click.Option, Any]:
    """Each key's option, with its value as a command line would give it."""
    typed: dict[click.Option, Any] = {}
    for key, value in table.items():
        if (option := options.get(key.replace("_", "-"))) is None:
            near = difflib.get_close_matches(key, [*options, *also], n=1)
            advice = f". Did you mean {near[0]}?" if near else ""
            raise click.BadParameter(f"{show(key)} is not a known key{advice}")
        if option in typed:
            raise click.BadParameter(f"{key} is given twice")
        values = value if option.multiple and isinstance(value, list) else [value]
        kinds = (bool,) if option.is_flag else (str, int, float)
        # A value is never quoted, as it may be a secret.
        if not values or any(type(each) not in kinds for each in values):
            wanted = "true or false" if option.is_flag else "text or a number"
            raise click.BadParameter(
                f"{key} must be {wanted}{', or a list of them' * option.multiple}"
            )
        texts = list(map(str, values))
        typed[option] = value if option.is_flag else texts if option.multiple else texts[0]
    return typed
