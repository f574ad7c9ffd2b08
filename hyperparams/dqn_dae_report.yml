# The Michigan paper's agent: the Nature DQN with its dense denoising autoencoder bonus. See docs/bonus.md.
atari:
  env_wrapper:
    - sb3_novelty.NatureAtariWrapper
  vec_env_wrapper:
    - sb3_novelty.VecNoveltyBonus:
        method: dae
        architecture: dense
        dropout: 0.5
        # bonus = beta * (error / largest error / (t * decay_constant)) ** power, where t counts decay periods from 1
        beta: 0.05
        scale: max
        decay_period: 50000
        decay_constant: 0.9
        power: 1
        # Train the encoder once, on the warm-up.
        settle_steps: 0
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
