"""From the words of a command line to a call of the function that they name."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Mapping
from inspect import cleandoc
from typing import Any, NamedTuple

from weebill.errors import DataError

Argument = Callable[[ArgumentParser], object]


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
        function(**vars(parse(words)))

    return Command(description, run)


def group(description: str, commands: Mapping[str, Command]) -> Command:
    def run(name: str, words: list[str]) -> None:
        if not words or words[0] not in commands:
            parser = ArgumentParser(name, description=description)
            choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
            for word, known in commands.items():
                choices.add_parser(word, help=known.description.partition("\n")[0])
            parser.parse_args(words[:1] or ["--help"])  # which ends with the help, or an error
        commands[words[0]].run(f"{name} {words[0]}", words[1:])

    return Command(description, run)


def amount(parse: Callable[[str], float]) -> Callable[[str], float]:
    """A limit with a unit. A bad one is a usage error."""

    def parsed(text: str) -> float:
        try:
            return parse(text)
        except DataError as error:
            raise ArgumentTypeError(error) from None

    return parsed


def whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"got {text}; the least is {least}")
        if most is not None and int(text) > most:
            raise ArgumentTypeError(f"got {text}; the most is {most}")
        return int(text)

    return number
