"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad input. The message is one line that names the place and the cause."""


class UnreachableError(InputError):
    """Another member of the cluster does not answer. The same call may work a few seconds later."""
