"""A quicker layout in memory for SB3's frame stack, which changes no observation."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_novelty.common.hooks import vec_layers


def keep_frames_whole(env: VecEnv) -> None:
    """Keep each frame of a stack in one piece, so that rolling and transposing move whole frames."""
    for layer in vec_layers(env):
        if isinstance(layer, VecFrameStack) and len(layer.observation_space.shape or ()) == 3:
            stack = layer.stacked_obs
            if not stack.channels_first:
                # The same array in another layout, which np.roll keeps.
                stack.stacked_obs = np.moveaxis(np.moveaxis(stack.stacked_obs, 3, 1).copy(), 1, 3)
