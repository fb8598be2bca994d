"""Where the trainer's log goes."""

import logging
import sys


def log_to_stdout() -> None:
    """Bare messages, since the agent adds the process's name and the time."""
    logger = logging.getLogger("finetune_trainer")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.setLevel(logging.INFO)
