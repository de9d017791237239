"""The errors that the command line shows as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Something that the user can put right: a config, a file, a model or an argument.

    It is a `ValueError`, whose message names the cause. The command line prints that, and exits with status 2.
    """


class NonFiniteError(UserError):
    """A loss or a prediction became NaN or infinite, so no result can be trusted."""


class StaleError(UserError):
    """A run's folder holds work on other weights, images or code than its config now gives."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """An error for a name that does not exist, with the nearest one that does."""
    by_lower_case = {item.lower(): item for item in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    if len(by_lower_case) <= 24:
        hint += f" Choose from: {', '.join(by_lower_case.values())}."
    return UserError(f"Unknown {what} '{name}'.{hint}")


def choose(what: str, name: str, known: Iterable[str]) -> str:
    """The known spelling of `name`, whatever its letter case."""
    known = list(known)
    for item in known:
        if item.lower() == name.strip().lower():
            return item
    raise unknown(what, name, known)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def explaining(what: str, *kinds: type[BaseException], advice: str = "") -> Iterator[None]:
    """An error of these kinds becomes a `UserError` that says `what` failed, then the cause, then any `advice`."""
    try:
        yield
    except kinds as error:
        raise UserError(f"{what}: {error if isinstance(error, UserError) else first_line(error)}{advice}") from error
