# QR-DQN with the zoo's Atari settings, the denoising autoencoder bonus and the compressed replay memory.
atari:
  env_wrapper:
    - sb3_novelty.NatureAtariWrapper
  vec_env_wrapper:
    - sb3_novelty.VecNoveltyBonus:
        method: dae
  frame_stack: 4
  policy: CnnPolicy
  replay_buffer_class: "get_class_by_name('sb3_novelty.FrameReplayBuffer')"
  callback:
    - sb3_novelty.ResumeCallback
    - sb3_novelty.NoveltyCallback
  n_timesteps: !!float 1e7
  buffer_size: 1000000
  learning_starts: 50000
  exploration_fraction: 0.025
