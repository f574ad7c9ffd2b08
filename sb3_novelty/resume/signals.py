"""Turn SIGTERM and Ctrl-C into a request to stop at a moment when the agent's state is whole."""

import atexit
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_novelty.common.hooks import LearnCall, call_stack
from sb3_novelty.common.interruptible import INTERRUPTIBLE


class StopSignals:
    """Holds the signals for as long as the current ``learn()`` runs.

    :param save: Writes the last checkpoint. It is told whether an evaluation was cut short.
    """

    def __init__(self, save: Callable[[bool], None]) -> None:
        self._call, self._save = LearnCall(), save
        self._previous: dict[int, Any] = {}
        self.received: int | None = None
        self._exit: SystemExit | None = None
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}

    def stop_if_asked(self, in_evaluation: bool = False) -> None:
        """Save and exit, with the signal's own status. The zoo would take KeyboardInterrupt for success."""
        if self.received is not None:
            self._exit = SystemExit(128 + self.received)
            self._save_last(in_evaluation)
        # Raised again when the zoo cleans up, or it would go on to close envs that the signal has killed.
        if self._exit is not None:
            raise self._exit

    def release(self) -> None:
        atexit.unregister(self._save_last)
        while self._previous:
            number, handler = self._previous.popitem()
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler or signal.SIG_DFL)

    def _save_last(self, in_evaluation: bool = False) -> None:
        try:
            self._save(in_evaluation)
        finally:
            self.received = None
            self.release()

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.received is not None:
            return
        if not self._call.is_running():
            self.release()
            signal.raise_signal(number)
            return
        self.received = number
        # A signal to the process group kills subprocess envs, and the next step then raises before any callback runs.
        atexit.register(self._save_last)
        running = {caller.f_code for caller in call_stack()}
        # These can take minutes, and a cluster allows about 30 seconds.
        in_evaluation = evaluate_policy.__code__ in running
        if in_evaluation or running & INTERRUPTIBLE:
            self.stop_if_asked(in_evaluation)
