"""The workers' logger."""

import logging
import sys
from typing import Literal, TypeAlias

LogStyle: TypeAlias = Literal["text", "brief"]

logger = logging.getLogger("duetime")


def log_to_stderr(style: LogStyle = "text") -> None:
    """For duetime's own processes. It leaves alone any logging that the app has set up."""
    logging.basicConfig(
        level=logging.INFO,
        stream=sys.stderr,
        format="%(asctime)s %(levelname)-7s %(message)s",
        datefmt="%H:%M:%S" if style == "brief" else None,
    )
