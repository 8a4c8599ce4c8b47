"""Typer, for the commands that fit. It takes longer to import than the others take to run."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from weebill.cli.parsing import Command
from weebill.cli.printing import TerminalProgress, percent, plain
from weebill.errors import DataError
from weebill.units import Amount

__all__ = ["ReportOption", "TerminalProgress", "amount_option", "percent", "plain", "typed"]

ReportOption = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report.")]


def typed(function: Callable[..., None]) -> Command:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(function)
    return Command(function.__doc__ or "", lambda name, words: app(words, prog_name=name))


def amount_option(parse: Callable[[Amount], float], example: str, meaning: str) -> object:
    """A limit with a unit. A bad one is a usage error."""

    def checked(text: str) -> float:
        try:
            return parse(text)
        except DataError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(parser=checked, metavar=example, help=meaning)
