"""Errors whose message is meant for the user, without a traceback."""


class PacoStreamError(Exception):
    """Something that the user can put right. The message names the cause."""


class InputError(PacoStreamError, ValueError):
    """A file, an array or a setting cannot be used."""


class IncompleteFileError(InputError):
    """A file ends early. It may still be being written."""


class UnavailableError(InputError):
    """A file cannot be taken in now, through no fault of its own. It is tried again."""


class ForeignFileError(InputError):
    """A file is from another instrument or observing mode. It is passed over without a warning."""


class DaemonError(PacoStreamError):
    """The daemon cannot be reached, or refused a command."""


def printable(text: str) -> str:
    """Without the characters that would steer a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
