"""Errors that reach the user as one message, without a traceback."""


class FlesimError(Exception):
    """The work failed, or a target was missed."""

    exit_status = 1


class BadInput(FlesimError, ValueError):
    """A setting, option or file is wrong. The message names the cause and, where there is one, the fix."""

    exit_status = 2


class Implausible(BadInput):
    """The data are well formed, but cannot be what they are taken for."""

    def __str__(self) -> str:
        return f"{super().__str__()} To use the data as they are, set check_input=false."
