"""Report an assumption that edgernn made about the user's data, such as a guessed encoding or an ignored column."""

from edgernn.terminal import printable


def report_notice(message: str) -> None:
    """Log `message` as a warning of the "edgernn" logger, which writes to stderr unless logging is configured."""
    import logging  # most runs report nothing, and the import takes several milliseconds

    logging.getLogger("edgernn").warning("Note: %s", printable(message))
