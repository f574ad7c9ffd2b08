"""The Nature DQN and an exploration bonus, as parts for Stable-Baselines3."""

from sb3_novelty.nature.atari import NatureAtariWrapper
from sb3_novelty.nature.optimizer import NatureRMSprop
from sb3_novelty.nature.policy import NaturePolicy
from sb3_novelty.nature.schedule import NatureScheduleCallback
from sb3_novelty.replay.buffer import FrameReplayBuffer
