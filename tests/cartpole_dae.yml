# The presets' callbacks on a task that starts in a moment.
default:
  vec_env_wrapper:
    - sb3_novelty.VecNoveltyBonus:
        method: dae
        scale: max
        decay_period: 100
        settle_steps: 0
        # Under this scale, a usual step's weighted bonus would be lost beside a reward of 1 in float32.
        rarity: false
  policy: MlpPolicy
  callback:
    - sb3_novelty.ResumeCallback
    - sb3_novelty.NatureScheduleCallback:
        anneal_steps: 2000
    - sb3_novelty.NoveltyCallback
  n_timesteps: 1000
  n_envs: 2
  train_freq: 1
  buffer_size: 5000
  target_update_interval: 300
  exploration_final_eps: 0.0
