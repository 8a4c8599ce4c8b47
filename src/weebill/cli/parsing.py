"""From the words of a command line to a call of the function that they name."""

from argparse import ArgumentError, ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Mapping
from inspect import cleandoc
from typing import Any, NamedTuple

from weebill.cli.printing import complain
from weebill.errors import DataError
from weebill.units import is_bare, parse_bytes, parse_milliseconds, parse_seconds

Argument = Callable[[ArgumentParser], object]
_BARE_UNITS: dict[Callable[[str], float], str] = {
    parse_bytes: "B",
    parse_milliseconds: "ms",
    parse_seconds: "s",
}


class Command(NamedTuple):
    description: str
    run: Callable[[str, list[str]], object]  # given its full name, and the words after that


def argument(*names: str, **settings: Any) -> Argument:
    """As for argparse's `add_argument`."""
    return lambda parser: parser.add_argument(*names, **settings)


def command(function: Callable[..., None], *arguments: Argument) -> Command:
    """`function` takes the arguments by their names, and its docstring is the help."""
    description = cleandoc(function.__doc__ or "")

    def run(name: str, words: list[str]) -> None:
        parser = ArgumentParser(name, description=description, allow_abbrev=False)
        for add in arguments:
            add(parser)
        # Options may stand between images, but that way of parsing loses a `--` before Python 3.13.
        parse = parser.parse_args if "--" in words else parser.parse_intermixed_args
        try:
            function(**vars(parse(words)))
        except ArgumentError as error:  # bad usage that only the command itself could tell
            parser.error(str(error))

    return Command(description, run)


def group(description: str, commands: Mapping[str, Command], *options: Argument) -> Command:
    def run(name: str, words: list[str]) -> None:
        if not words or words[0] not in commands:
            parser = ArgumentParser(name, description=description)
            for add in options:
                add(parser)
            choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
            for word, known in commands.items():
                choices.add_parser(word, help=known.description.partition("\n")[0])
            parser.parse_args(words[:1] or ["--help"])  # which ends with the help, or an error
        commands[words[0]].run(f"{name} {words[0]}", words[1:])

    return Command(description, run)


def amount(name: str, parse: Callable[[str], float], example: str, **settings: Any) -> Argument:
    """An option with a unit. A bad one is a usage error."""

    def parsed(text: str) -> float:
        try:
            value = parse(text)
        except DataError as error:
            raise ArgumentTypeError(error) from None
        if is_bare(text):
            complain(
                f"warning: {name} {text} has no unit, and is read as {text}{_BARE_UNITS[parse]}"
            )
        return value

    return argument(name, metavar=example, type=parsed, **settings)


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ArgumentTypeError(f"got {text}; write a positive number")
    return float(text)


def whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"got {text}; the least is {least}")
        if most is not None and int(text) > most:
            raise ArgumentTypeError(f"got {text}; the most is {most}")
        return int(text)

    return number
