"""The one error that bad input raises."""

from collections.abc import Collection


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the cause."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise an InputError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
