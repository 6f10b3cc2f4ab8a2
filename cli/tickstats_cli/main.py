"""The `tickstats` entry point."""

import importlib
from typing import Any

import click
from click.core import ParameterSource

from tickstats._errors import TickstatsError
from tickstats_cli.process import configure_logs, without_secrets

_COMMANDS = [
    "demo",
    "serve",
    "simulate",
    "check",
    "summarize",
    "rolling",
    "publish",
    "query",
    "emit",
]


class _Commands(click.Group):
    """Imports only the command that runs, so that each starts without the others' libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"tickstats_cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TickstatsError as error:
            raise click.ClickException(without_secrets(str(error))) from None
        except click.BadParameter as error:
            _name_variable(error)
            raise


def _name_variable(error: click.BadParameter) -> None:
    """Someone who never typed the flag needs to know where its value came from."""
    if not (error.ctx and error.param and (name := error.param.name)):
        return
    if error.ctx.get_parameter_source(name) is ParameterSource.ENVIRONMENT:
        error.param_hint = f"TICKSTATS_{name.upper()} ({error.param.opts[-1]})"
    elif error.ctx.get_parameter_source(name) is ParameterSource.DEFAULT_MAP:
        error.param_hint = f"{error.param.opts[-1].removeprefix('--')} in --config"


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tickstats")
def main() -> None:
    """Exact VWAP, highs, lows and candles over any window of trades.

    Start with `tickstats demo`.
    """
    configure_logs()
