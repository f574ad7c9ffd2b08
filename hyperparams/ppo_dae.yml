# PPO with the zoo's Atari settings and the denoising autoencoder bonus.
atari:
  env_wrapper:
    - sb3_novelty.NatureAtariWrapper
  vec_env_wrapper:
    - sb3_novelty.VecNoveltyBonus:
        method: dae
  frame_stack: 4
  policy: CnnPolicy
  callback:
    - sb3_novelty.ResumeCallback
    - sb3_novelty.NoveltyCallback
  n_timesteps: !!float 1e7
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  batch_size: 256
  learning_rate: lin_2.5e-4
  clip_range: lin_0.1
  vf_coef: 0.5
  ent_coef: 0.01
