"""The errors that a user can act on."""


class TidegateError(Exception):
    """Its message names the cause in one line, so the command line prints it without a traceback."""
