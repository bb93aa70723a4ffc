"""Asking a part of the service that may be frozen, without hanging with it."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

PATIENCE_SECONDS = 3
log = logging.getLogger(__name__)


class Probe:
    """Callers share the question that is under way, so a frozen part costs one thread however often it is asked."""

    def __init__(self, name: str, question: Callable[[], bool]) -> None:
        self._name = name
        self._question = question
        self._answer: Future[bool | None] | None = None

    async def ask(self) -> bool | None:
        """None if the part fails or is silent."""
        if self._answer is None or self._answer.done():
            self._answer = Future()
            self._answer.set_running_or_notify_cancel()  # So that a caller who gives up cannot cancel it.
            # Not one of the requests' threads, which may all be waiting for this very part.
            threading.Thread(target=self._put_question, args=[self._answer], daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._answer), PATIENCE_SECONDS)
        except TimeoutError:
            log.warning("Not ready: the %s has not answered in %s seconds", self._name, PATIENCE_SECONDS)
            return None

    def _put_question(self, answer: Future[bool | None]) -> None:
        try:
            answer.set_result(self._question())
        except Exception as error:  # The reason may name hosts, so it goes to the log and not to the caller.
            log.warning("Not ready: %s", error)
            answer.set_result(None)
