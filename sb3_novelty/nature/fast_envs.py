"""Two ways to step Atari games faster that change no observation, reward or ``info``."""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_novelty.common.hooks import vec_layers
from sb3_novelty.nature.atari import NatureAtariWrapper
from sb3_novelty.nature.console import Console

Moves = list[tuple[Console, int]]


def speed_up(env: VecEnv, threads: int, meanwhile: Callable[[], None]) -> None:
    """Keep each frame of a stack in one piece, and share the games' emulation among that many threads."""
    undo_speed_up(env)
    layers = vec_layers(env)
    for layer in layers:
        if isinstance(layer, VecFrameStack) and len(layer.observation_space.shape or ()) == 3:
            stack = layer.stacked_obs
            if not stack.channels_first:
                # The same array in another layout, which np.roll keeps. Rolling and transposing then move whole frames.
                stack.stacked_obs = np.moveaxis(np.moveaxis(stack.stacked_obs, 3, 1).copy(), 1, 3)
    # EvalCallback finds VecNormalize by its depth, which another wrapper would change.
    if len(layers) > 1 and not any(isinstance(layer, VecNormalize) for layer in layers):
        *_, innermost, games = layers
        if threads > 1 and games.num_envs > 1 and isinstance(innermost, VecEnvWrapper) and (consoles := _consoles_of(games)):
            innermost.venv = VecThreadedGames(games, consoles, threads, meanwhile)


def undo_speed_up(env: VecEnv) -> None:
    """Take the threads out again."""
    for layer in vec_layers(env):
        if isinstance(layer, VecEnvWrapper) and isinstance(threaded := layer.venv, VecThreadedGames):
            threaded.wait()
            layer.venv = threaded.venv


def _consoles_of(env: VecEnv) -> list[Console] | None:
    """``None`` unless each action is sure to reach a console as it is."""
    if type(env) is not DummyVecEnv:
        return None
    consoles = [game.console for game in env.envs if type(game) is NatureAtariWrapper and game.console is not None]
    return consoles if len(consoles) == env.num_envs else None


class VecThreadedGames(VecEnvWrapper):
    """Emulates the games of a ``DummyVecEnv`` side by side. ALE releases the GIL, so threads will do.

    Only the emulation leaves the caller's thread, so every wrapper runs in its usual order.

    :param consoles: Those of ``venv``'s games.
    :param threads: How many share the games, the caller's included.
    :param meanwhile: The caller's other work, which it does while the games are being emulated.
    """

    stateless = True  # between steps, so a checkpoint can pass over it

    def __init__(self, venv: VecEnv, consoles: list[Console], threads: int, meanwhile: Callable[[], None]) -> None:
        super().__init__(venv)
        self._consoles, self._meanwhile, self._threads = consoles, meanwhile, threads
        # Bare queues: an executor's futures cost as much as a frame of emulation.
        self._orders: list[SimpleQueue[Moves | None]] = [SimpleQueue() for _ in range(min(threads - 1, len(consoles)))]
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()
        self._awaited = 0
        for orders in self._orders:
            threading.Thread(target=_serve, args=(orders, self._outcomes), daemon=True).start()
            weakref.finalize(self, orders.put, None)

    def reset(self) -> VecEnvObs:
        self.wait()
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.wait()
        self.venv.step_async(actions)
        moves = list(zip(self._consoles, np.asarray(actions).tolist(), strict=True))
        for thread, orders in enumerate(self._orders):
            orders.put(moves[thread :: self._threads])
            self._awaited += 1
        # The last share is the smallest, and is empty if there are threads enough.
        self._own_moves = moves[self._threads - 1 :: self._threads]

    def step_wait(self) -> VecEnvStepReturn:
        self._meanwhile()
        _play(self._own_moves)
        self.wait()
        return self.venv.step_wait()

    def wait(self) -> None:
        """Until no thread is emulating. Ctrl-C can leave a step unfinished."""
        while self._awaited:
            self._awaited -= 1
            if (error := self._outcomes.get()) is not None:
                raise error


def _play(moves: Moves) -> None:
    # Emptied, so that an idle thread keeps no emulator alive at exit.
    while moves:
        console, action = moves.pop()
        console.play(action)


def _serve(orders: SimpleQueue[Moves | None], outcomes: SimpleQueue[Exception | None]) -> None:
    while (moves := orders.get()) is not None:
        try:
            _play(moves)
        except Exception as error:
            outcomes.put(error)
        else:
            outcomes.put(None)
