"""The one error that bad input raises."""

from collections.abc import Collection
from importlib.util import find_spec


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the cause."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise an InputError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def require(module: str, extra: str, what: str) -> None:
    """Raise an InputError that names the install command, unless the `module` that `what` needs is there."""
    if find_spec(module) is None:
        raise InputError(f'{what} needs an extra; in cmrlab\'s folder run: pip install ".[{extra}]"')
