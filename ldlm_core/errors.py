"""The errors that the package raises on purpose. Each message names the cause and the fix."""

import difflib
import traceback
from collections.abc import Iterable
from numbers import Integral, Real


class _Explained(Exception):
    def _render_traceback_(self) -> list[str]:
        """Show Jupyter the message alone, since our stack frames would push it off screen."""
        cause = traceback.format_exception(self.__cause__) if self.__cause__ else []
        return [*cause, f"{type(self).__name__}: {self}"]


class InputError(_Explained, ValueError):
    """A setting, file or model can't be used."""


class DamagedError(InputError):
    """A file that the package wrote has since been damaged."""


class RunError(_Explained, RuntimeError):
    """Work that began well can't go on, as when the loss diverges or the disk fills."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest choice, or nothing if none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def require_count(name: str, value: object, least: int = 0, most: int | None = None) -> None:
    """Refuse an argument that is not a whole number between the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}={value!r} can't be used. Give a whole number, {least} or more.")
    if most is not None and int(value) > most:
        raise InputError(f"{name}={value!r} is past the limit of {most:,}. Lower it.")


def require_fraction(name: str, value: object) -> None:
    """Refuse an argument that is not a number from 0 to 1."""
    require_number(name, value, 0, 1)


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse an argument that is none of the choices."""
    if value not in (known := list(choices)):
        hint = did_you_mean(str(value), known)
        raise InputError(f"{name}={value!r} is not one of {', '.join(known)}.{hint}")


def require_number(name: str, value: object, least: float, most: float) -> None:
    """Refuse an argument that is not a number between the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(
            f"{name}={value!r} can't be used. Give a number from {least:,g} to {most:,g}."
        )


def first_line(error: BaseException) -> str:
    """Shorten another library's error message, so that one of ours can quote it."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
