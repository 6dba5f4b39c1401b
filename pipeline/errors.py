"""The one error that is about the user's data rather than about the program."""


class InputError(ValueError):
    """An input cannot be used. The message gives the cause, and is shown without a traceback."""


def require(condition: object, cause: str) -> None:
    """Raise an `InputError` unless ``condition`` holds."""
    if not condition:
        raise InputError(cause)
