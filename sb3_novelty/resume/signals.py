"""Turn SIGTERM, SIGHUP and Ctrl-C into a request to stop at a moment when the agent's state is whole."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))


class StopSignals:
    """:param can_stop_at_once: Whether the run is in a long job that leaves the state whole if it is cut short."""

    def __init__(self, can_stop_at_once: Callable[[], bool]) -> None:
        self._can_stop_at_once = can_stop_at_once
        self._previous: dict[int, Any] = {}
        self.received: int | None = None

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread() and not self._previous:
            # Under nohup, a closed terminal is not to end the run.
            wanted = [
                number for number in STOP_SIGNALS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
            ]
            self._previous = {number: signal.signal(number, self._handle) for number in wanted}

    def release(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler or signal.SIG_DFL)

    def stop_if_asked(self) -> None:
        """Exit with the signal's own status. The zoo would take KeyboardInterrupt for success."""
        if self.received is not None:
            raise SystemExit(128 + self.received)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number
            # A cluster allows about 30 seconds.
            if self._can_stop_at_once():
                self.stop_if_asked()
