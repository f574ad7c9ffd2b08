# PPO with an episodic bonus, for any MiniGrid env. It needs the extra: pip install ".[minigrid]". See docs/bonus.md.
default:
  env_wrapper:
    - sb3_novelty.MiniGridWrapper
  vec_env_wrapper:
    - sb3_novelty.VecNoveltyBonus:
        method: dae
        episodic: first_visit
        beta: 0.01
        scale: quantile
        update_every: 128
  policy: MlpPolicy
  callback:
    - sb3_novelty.ResumeCallback
    - sb3_novelty.NoveltyCallback
  n_timesteps: !!float 3e5
  n_envs: 16
  n_steps: 128
  n_epochs: 4
  batch_size: 256
  learning_rate: !!float 1e-3
  ent_coef: 0.01
