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
        # With it, KeyCorridor was learnt more slowly.
        rarity: false
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[128, 128], activation_fn=nn.ReLU, ortho_init=False)"
  callback:
    - sb3_novelty.ResumeCallback
    - sb3_novelty.NoveltyCallback
  n_timesteps: !!float 3e5
  n_envs: 16
  n_steps: 128
  n_epochs: 8
  batch_size: 512
  learning_rate: !!float 1e-3
  gamma: 0.98
  gae_lambda: 0.9
  ent_coef: 0.01
