"""The Nature DQN and an exploration bonus, as parts for Stable-Baselines3."""

from sb3_novelty.bonus.callback import NoveltyCallback
from sb3_novelty.bonus.cells import CellCountCallback
from sb3_novelty.bonus.methods import NoveltyMethod
from sb3_novelty.bonus.minigrid import MiniGridWrapper
from sb3_novelty.bonus.task import Step, Task, Transitions
from sb3_novelty.bonus.wrapper import VecNoveltyBonus
from sb3_novelty.nature.atari import NatureAtariWrapper
from sb3_novelty.nature.optimizer import NatureRMSprop
from sb3_novelty.nature.policy import NaturePolicy
from sb3_novelty.nature.schedule import NatureScheduleCallback
from sb3_novelty.replay.buffer import FrameReplayBuffer
from sb3_novelty.resume.callback import ResumeCallback

__all__ = [
    "CellCountCallback",
    "FrameReplayBuffer",
    "MiniGridWrapper",
    "NatureAtariWrapper",
    "NaturePolicy",
    "NatureRMSprop",
    "NatureScheduleCallback",
    "NoveltyCallback",
    "NoveltyMethod",
    "ResumeCallback",
    "Step",
    "Task",
    "Transitions",
    "VecNoveltyBonus",
]
