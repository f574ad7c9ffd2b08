"""A zoo run's agent, loaded and playing under the run's own protocol."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from rl_zoo3.utils import ALGOS, get_saved_hyperparams, get_wrapper_class
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_novelty.bonus.engine import Bonus
from sb3_novelty.bonus.experience import Ring
from sb3_novelty.bonus.methods.forward_model import ForwardModelMethod
from sb3_novelty.bonus.task import Step, Transitions
from sb3_novelty.bonus.wrapper import VecNoveltyBonus
from sb3_novelty.common.hooks import vec_layers
from sb3_novelty.common.run_folder import read_zoo_file
from sb3_novelty.common.saved_state import attached
from sb3_novelty.common.whole_files import is_whole_agent
from sb3_novelty.resume.checkpoint import FOLDER_NAME, ZIP_NAME
from sb3_novelty.resume.progress import set_normalisers
from sb3_novelty.study.games import find_env, register_envs, zoo_name
from sb3_novelty.study.watch.scenes import Scene, scene_class
from sb3_novelty.study.zoo_folders import find_zoo_folders, require_exists


class Novelty(NamedTuple):
    """
    :param error: The method's own.
    :param episodic: The factor on it, from any episodic term and from the method's ``observe``.
    """

    bonus: float | None = None
    transition: Transitions | None = None
    error: float | None = None
    episodic: float | None = None


class Moment(NamedTuple):
    """One step of play. The agent acted on ``stack``, with the recurrent ``state``; all else is from after the action."""

    step: int
    stack: Any
    state: Any
    action: Any
    reward: float
    screen: np.ndarray
    ram: np.ndarray | None
    lives: int | None
    score: float | None  # once the game is over
    bonus: float | None
    transition: Transitions | None
    error: float | None
    episodic: float | None


def find_zip(given: Path, best: bool) -> Path:
    """The zip itself, or the newest agent in a zoo folder or in a sweep's folder for one run."""
    path = require_exists(given)
    if path.is_file():
        return path
    folders = find_zoo_folders(path)
    if not folders:
        raise ValueError(f"{path} holds no run. Give a folder such as logs/dqn/SeaquestNoFrameskip-v4_1.")
    if len({(folder.parent, _env_name(folder)) for folder in folders}) > 1:
        raise ValueError(f"{path} holds several runs. Give one of them, such as {folders[-1]}")
    for folder in reversed(folders):
        latest = [] if best else [f"{_env_name(folder)}.zip", f"{FOLDER_NAME}/{ZIP_NAME}"]
        for name in [*latest, "best_model.zip"]:
            if is_whole_agent(folder / name):
                return folder / name
    cure = (
        "best_model.zip: it has not been evaluated. Leave --best out" if best else "saved agent yet. Wait for its first save"
    )
    raise ValueError(f"{path} has no {cure}.")


def _env_name(zoo_folder: Path) -> str:
    """The folder's own name may end in a number, or in a number and a UUID."""
    return next(zoo_folder.glob("*/args.yml")).parent.name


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
        register_envs(args["gym_packages"])
        self.folder, self.env_id = folder, find_env(args["env"])
        self.model: Any = ALGOS[args["algo"]].load(self.zip, device="cpu", custom_objects={"buffer_size": 1}, verbose=0)
        self.model.set_random_seed(seed)
        self._env = self._make_env(args["eval_env_kwargs"] or args["env_kwargs"] or {}, seed)
        # As in the zoo's evaluations.
        self._deterministic = type(self.scene) is Scene
        self._wrappers = [layer for layer in vec_layers(self._env) if isinstance(layer, VecNoveltyBonus)]
        self.bonus = self._restore_bonus(attached(self.model).get("bonus") if with_bonus else None)
        self._novelty = Novelty()

    def _make_env(self, env_kwargs: dict[str, Any], seed: int) -> VecEnv:
        # As the zoo reads it, since wrappers may be given as classes.
        settings_folder = self.folder / zoo_name(self.env_id)
        config, _ = get_saved_hyperparams(str(settings_folder))
        kind, wrapper = scene_class(self.env_id), get_wrapper_class(config)
        with gym.make(self.env_id, **env_kwargs) as trial:
            if kind.render_mode not in (None, *trial.metadata.get("render_modes", ())):
                raise ValueError(f'{self.env_id} cannot be watched: give it the render mode "rgb_array".')

        def make() -> gym.Env:
            self._raw = _LatestObservation(gym.make(self.env_id, **{**env_kwargs, "render_mode": kind.render_mode}))
            self.scene = kind(self._raw.unwrapped)
            # An Atari wrapper is quickest straight on the game, and an Atari scene needs no observation.
            return self._raw if kind is Scene else self._raw.env

        env: VecEnv = make_vec_env(make, 1, seed, wrapper_class=wrapper)
        if (wrap := get_wrapper_class(config, "vec_env_wrapper")) is not None:
            env = wrap(env)  # type: ignore[arg-type, assignment]
        if config["normalize"] and isinstance(saved := attached(self.model).get("resume"), dict):
            set_normalisers(env := VecNormalize(env, **config["normalize_kwargs"]), saved)
        elif config["normalize"]:
            env = VecNormalize.load(str(settings_folder / "vecnormalize.pkl"), env)
        if isinstance(env, VecNormalize):
            env.training = env.norm_reward = False
        return VecFrameStack(env, config["frame_stack"]) if config.get("frame_stack") else env

    def _restore_bonus(self, state: object) -> Bonus | None:
        if not (self._wrappers and isinstance(state, dict) and state["method"] is not None):
            return None
        task = self._wrappers[0].task(self.model)
        bonus = Bonus(self._wrappers[0].bonus_spec, task, Ring(task), n_envs=1, seed=0, off_policy=True)
        bonus.set_state(state)
        return bonus

    def _score(self, step: Step) -> None:
        """What training would have given at the moment of saving. No network learns, and the scale stays."""
        if self.bonus is not None:
            errors, factors = self.bonus.errors_and_factors(step)
            bonus = self.bonus.formula.bonuses(errors * factors).item()
            self._novelty = Novelty(bonus, step.transitions, errors.item(), factors.item())

    def error_map(self, transition: Transitions) -> np.ndarray | None:
        """``None`` if the method's error has no place in the frame."""
        with th.no_grad():
            maps = None if self.bonus is None else self.bonus.method.error_map(transition)
        return None if maps is None else maps[0]

    def reconstruction(self, frames: np.ndarray) -> np.ndarray | None:
        """``None`` if the method has no decoder."""
        method = self.bonus and self.bonus.method
        pixels = method.encoder.reconstruct(frames) if isinstance(method, ForwardModelMethod) else None
        return None if pixels is None else pixels.clip(0, 255).round().astype(np.uint8)

    @property
    def value_name(self) -> str:
        policy = self.model.policy
        if not isinstance(policy.action_space, gym.spaces.Discrete):
            return "The action"
        return "Q-values" if hasattr(policy, "q_net") or hasattr(policy, "quantile_net") else "Action probabilities"

    @th.no_grad()
    def values(self, moment: Moment) -> np.ndarray:
        policy = self.model.policy
        if not isinstance(policy.action_space, gym.spaces.Discrete):
            return np.ravel(moment.action).astype(float)
        stack, _ = policy.obs_to_tensor(moment.stack)
        if hasattr(policy, "lstm_actor"):
            state = moment.state or [np.zeros(policy.lstm_hidden_state_shape, np.float32)] * 2
            chances, _ = policy.get_distribution(stack, tuple(map(th.as_tensor, state)), th.zeros(1))
            return chances.distribution.probs[0].numpy()
        if hasattr(policy, "get_distribution"):
            return policy.get_distribution(stack).distribution.probs[0].numpy()
        if hasattr(policy, "q_net") or hasattr(policy, "quantile_net"):
            return (policy.q_net(stack) if hasattr(policy, "q_net") else policy.quantile_net(stack).mean(1))[0].numpy()
        return np.eye(policy.action_space.n)[moment.action]

    def play(self, note_places: bool = False) -> Iterator[Moment]:
        """One whole game, at the epsilon that the zip holds.

        :param note_places: Have the scene keep where the agent is at each step.
        """
        obs: Any = self._env.reset()
        state, seen = None, self.scene.look()
        for step in itertools.count(1):
            if note_places:
                self.scene.note_place(self._raw.latest)
            tensors, _ = self.model.policy.obs_to_tensor(obs)
            stack = {key: part[0].numpy() for key, part in tensors.items()} if isinstance(obs, dict) else tensors[0].numpy()
            action, next_state = self.model.predict(obs, state, deterministic=self._deterministic)
            for wrapper in self._wrappers:
                wrapper.attach(self._score)
            obs, (reward,), (done,), (info,) = self._env.step(action)
            score = info["episode"]["r"] if "episode" in info else None
            # At the end, the env has already started the next game.
            seen = seen if score is not None else self.scene.look()
            yield Moment(step, stack, state, action[0], float(reward), *seen, score, **self._novelty._asdict())
            if score is not None:
                return
            state = None if done else next_state


class _LatestObservation(gym.ObservationWrapper):
    latest: Any = None

    def observation(self, observation: Any) -> Any:
        self.latest = observation
        return observation
