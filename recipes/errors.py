"""The exceptions that users are meant to read."""


class UserError(Exception):
    """A mistake that the user can fix. The message names the file or key, the cause and the fix."""


class Interrupted(UserError):
    """Ctrl-C. The message says what was kept."""
