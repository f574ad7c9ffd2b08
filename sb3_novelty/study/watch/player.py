"""A zoo run's agent, loaded and playing under the run's own protocol."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th
from rl_zoo3.utils import ALGOS, get_saved_hyperparams, get_wrapper_class
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_novelty.bonus.engine import Bonus
from sb3_novelty.bonus.experience import Ring
from sb3_novelty.bonus.methods.forward_model import ForwardModelMethod
from sb3_novelty.bonus.task import Transitions
from sb3_novelty.bonus.wrapper import VecNoveltyBonus
from sb3_novelty.common.hooks import vec_layers
from sb3_novelty.common.run_folder import read_zoo_file
from sb3_novelty.common.saved_state import attached
from sb3_novelty.common.whole_files import is_whole_agent
from sb3_novelty.resume.checkpoint import FOLDER_NAME, ZIP_NAME
from sb3_novelty.study.zoo_config import ATARI_WRAPPER, parts, settings_of
from sb3_novelty.study.zoo_folders import find_zoo_folders, require_exists


class Moment(NamedTuple):
    """One step of play. The agent acted on ``stack``; all else is from after the action."""

    step: int
    stack: np.ndarray
    action: int
    screen: np.ndarray
    ram: np.ndarray
    lives: int
    score: float | None  # once the game is over
    bonus: float | None
    transition: Transitions | None


def find_zip(given: Path, best: bool) -> Path:
    """The zip itself, or the newest agent in a zoo folder or in a sweep's folder for one run."""
    path = require_exists(given)
    if path.is_file():
        return path
    folders = find_zoo_folders(path)
    if not folders:
        raise ValueError(f"{path} holds no run. Give a folder such as logs/dqn/SeaquestNoFrameskip-v4_1.")
    if len({(folder.parent, folder.name.rpartition("_")[0]) for folder in folders}) > 1:
        raise ValueError(f"{path} holds several runs. Give one of them, such as {folders[-1]}")
    for folder in reversed(folders):
        latest = [] if best else [f"{folder.name.rpartition('_')[0]}.zip", f"{FOLDER_NAME}/{ZIP_NAME}"]
        for name in [*latest, "best_model.zip"]:
            if is_whole_agent(folder / name):
                return folder / name
    cure = (
        "best_model.zip: it has not been evaluated. Leave --best out" if best else "saved agent yet. Wait for its first save"
    )
    raise ValueError(f"{path} has no {cure}.")


class Player:
    """Plays one game after another.

    :param path: A run's folder, or one of its zips.
    :param best: In a folder, take the best evaluation's agent.
    :param with_bonus: Score each step's novelty, if the run had a bonus. The play is the same, and quicker, without.
    """

    def __init__(self, path: Path, best: bool = False, seed: int = 0, with_bonus: bool = True) -> None:
        self.zip = find_zip(path, best)
        folder = self.zip.parent.parent if self.zip.parent.name == FOLDER_NAME else self.zip.parent
        args, config = read_zoo_file(folder, "args.yml"), read_zoo_file(folder, "config.yml")
        if not is_whole_agent(self.zip) or args is None or config is None:
            raise ValueError(f"{self.zip} is not a whole zip in a zoo run's folder. Give the run's folder.")
        if settings_of(parts(config, "env_wrapper"), ATARI_WRAPPER) is None:
            raise ValueError(f"watch shows Atari games, and {folder} is a run on {args['env']}. Use rl_zoo3.record_video.")
        self.folder, self.env_id = folder, args["env"]
        # As the zoo reads it, since wrappers may be given as classes.
        config, _ = get_saved_hyperparams(str(folder / self.env_id))
        env_kwargs = args["eval_env_kwargs"] or args["env_kwargs"]
        env: VecEnv = make_vec_env(self.env_id, 1, seed, wrapper_class=get_wrapper_class(config), env_kwargs=env_kwargs)
        self._game: Any = env.get_attr("unwrapped")[0]
        self.action_names: list[str] = self._game.get_action_meanings()
        if (wrap := get_wrapper_class(config, "vec_env_wrapper")) is not None:
            env = wrap(env)  # type: ignore[arg-type, assignment]
        self._env = VecFrameStack(env, config["frame_stack"]) if config.get("frame_stack") else env
        self.model: Any = ALGOS[args["algo"]].load(self.zip, device="cpu", custom_objects={"buffer_size": 1}, verbose=0)
        self.model.set_random_seed(seed)
        self._wrappers = [layer for layer in vec_layers(self._env) if isinstance(layer, VecNoveltyBonus)]
        self.bonus = self._restore_bonus(attached(self.model).get("bonus") if with_bonus else None)
        self._scored: tuple[float | None, Transitions | None] = None, None

    def _restore_bonus(self, state: object) -> Bonus | None:
        if not (self._wrappers and isinstance(state, dict) and state["method"] is not None):
            return None
        task = self._wrappers[0].task(self.model)
        bonus = Bonus(self._wrappers[0].bonus_spec, task, Ring(task), n_envs=1, seed=0, off_policy=True)
        bonus.set_state(state)
        return bonus

    def _score(self, batch: Transitions, game_rewards: np.ndarray) -> np.ndarray:
        """What training would have given at the moment of saving. Nothing learns, and the normaliser stays."""
        if self.bonus is not None:
            self._scored = self.bonus.formula.bonuses(self.bonus.errors(batch)).item(), batch
        return np.zeros(1)

    def reconstruction(self, frames: np.ndarray) -> np.ndarray | None:
        """``None`` if the method has no decoder."""
        method = self.bonus and self.bonus.method
        pixels = method.encoder.reconstruct(frames) if isinstance(method, ForwardModelMethod) else None
        return None if pixels is None else pixels.clip(0, 255).round().astype(np.uint8)

    @property
    def value_name(self) -> str:
        return "Action probabilities" if hasattr(self.model.policy, "get_distribution") else "Q-values"

    @th.no_grad()
    def values(self, moment: Moment) -> np.ndarray:
        policy, stack = self.model.policy, th.as_tensor(moment.stack[None])
        if hasattr(policy, "get_distribution"):
            return policy.get_distribution(stack).distribution.probs[0].numpy()
        return (policy.q_net(stack) if hasattr(policy, "q_net") else policy.quantile_net(stack).mean(1))[0].numpy()

    def play(self) -> Iterator[Moment]:
        """One whole game, at the epsilon that the zip holds."""
        obs, ale = self._env.reset(), self._game.ale
        for step in itertools.count(1):
            stack, _ = self.model.policy.obs_to_tensor(obs)
            action, _ = self.model.predict(obs, deterministic=False)
            last_seen = ale.getScreenRGB(), ale.getRAM(), ale.lives()
            for wrapper in self._wrappers:
                wrapper.attach(self._score)
            obs, _, _, (info,) = self._env.step(action)
            score = info["episode"]["r"] if "episode" in info else None
            # At the end, the console has already started the next game.
            seen = last_seen if score is not None else (ale.getScreenRGB(), ale.getRAM(), ale.lives())
            yield Moment(step, stack[0].numpy(), int(action[0]), *seen, score, *self._scored)
            if score is not None:
                return
