from sb3_novelty.hyperparams import load

hyperparams = load(__name__)
