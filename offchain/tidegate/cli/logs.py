"""Where a long-running program's log goes, and in what form."""

import json
import logging
from datetime import UTC, datetime

import click

log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="TIDEGATE_LOG_FORMAT",
    show_default=True,
    show_envvar=True,
)


class _JsonLines(logging.Formatter):
    """`event` is the message before its values are filled in, so like lines can be grouped."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "source": record.name,
            "message": record.getMessage(),
            "event": record.msg,
            "values": record.args,
        }
        return json.dumps(
            entry | ({"error": self.formatException(record.exc_info)} if record.exc_info else {}), default=str
        )


def log_to_stderr(log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonLines() if log_format == "json" else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logger = logging.getLogger("tidegate")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
