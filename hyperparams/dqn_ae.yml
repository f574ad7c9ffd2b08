# The Nature DQN with the autoencoder bonus, for any Atari game. See docs/bonus.md.
atari:
  env_wrapper:
    - sb3_novelty.NatureAtariWrapper
  vec_env_wrapper:
    - sb3_novelty.VecNoveltyBonus:
        method: ae
        # The rest are the wrapper's defaults.
        architecture: patches
        dropout: 0.0
        trail: 32
        beta: 0.3
        scale: excess
        power: 0.5
        give_way_at: 0.1
        early_weight: 10
        decay_period: null
        retrain_every: null
  frame_stack: 4
  policy: sb3_novelty.NaturePolicy
  replay_buffer_class: "get_class_by_name('sb3_novelty.FrameReplayBuffer')"
  callback:
    - sb3_novelty.ResumeCallback
    - sb3_novelty.NatureScheduleCallback
    - sb3_novelty.NoveltyCallback
  n_timesteps: !!float 5e6
  # One update per 4 steps: keep n_envs * train_freq at 4.
  n_envs: 4
  train_freq: 1
  gradient_steps: 1
  batch_size: 32
  buffer_size: 1000000
  learning_starts: 50000
  learning_rate: !!float 2.5e-4
  gamma: 0.99
  target_update_interval: 10000
  max_grad_norm: .inf
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.1
