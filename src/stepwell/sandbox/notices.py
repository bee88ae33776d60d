"""Repeats the candidate's warnings and log records in the tests' process, where a test can catch them."""

import logging
import warnings
from functools import partial
from typing import Any

from stepwell.sandbox.link import Link
from stepwell.sandbox.proxies import Proxy


def send_notices(link: Link) -> None:
    """In the candidate's process."""
    call_handlers = logging.Logger.callHandlers

    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)
        link.ask("log", vars(record))

    logging.Logger.callHandlers = handle  # type: ignore[assignment]
    link.operations["levels"] = partial(_set_levels, {})
    warnings.showwarning = lambda warning, *_: link.ask("warn", warning)  # type: ignore[assignment]
    warnings.simplefilter("always")  # The tests' filters decide.
    warnings.simplefilter("ignore", ResourceWarning)  # The collector may raise one in the middle of a message.


def _set_levels(originals: dict[str, int], levels: dict[str, int]) -> None:
    for name in {*originals, *levels}:
        logger = logging.getLogger(name)
        originals.setdefault(name, logger.level)
        logger.setLevel(levels[name] if name in levels else originals.pop(name))


class Notices:
    """In the tests' process."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._levels: dict[str, int] = {}
        link.operations |= {"log": _log, "warn": _warn}
        by_name = logging.getLogger
        # `assertLogs` may be given one of the candidate's loggers.
        logging.getLogger = lambda name=None: by_name(name.name if isinstance(name, Proxy) else name)

    def pass_on_levels(self) -> None:
        """A level that a test has set decides which records the candidate makes."""
        loggers = logging.root.manager.loggerDict.values()
        levels = {logger.name: logger.level for logger in loggers if getattr(logger, "level", 0)}  # type: ignore[union-attr]
        if logging.root.level != logging.WARNING:
            levels["root"] = logging.root.level
        if levels != self._levels:
            self._levels = levels
            self._link.ask("levels", levels)


def _log(attributes: dict[str, Any]) -> None:
    logger = logging.getLogger(attributes["name"])
    if logger.hasHandlers():  # Otherwise it would be printed a second time.
        logger.handle(logging.makeLogRecord(attributes))


def _warn(warning: Warning) -> None:
    warnings.warn_explicit(warning, type(warning), "solution.py", 1)
