"""Ways to measure how novel a transition is, each behind :class:`NoveltyMethod`."""

import pkgutil

from sb3_novelty.bonus.methods.autoencoder import Autoencoder, DenoisingAutoencoder, RandomEncoder
from sb3_novelty.bonus.methods.base import NoveltyMethod
from sb3_novelty.bonus.methods.counts import Constant, HashedCounts
from sb3_novelty.bonus.methods.disagreement import Disagreement
from sb3_novelty.bonus.methods.icm import Impact, IntrinsicCuriosity, InverseDynamics
from sb3_novelty.bonus.methods.ngu import NeverGiveUp
from sb3_novelty.bonus.methods.own_encoder import OwnEncoder
from sb3_novelty.bonus.methods.re3 import StateEntropy
from sb3_novelty.bonus.methods.rnd import NovelD, RandomNetworkDistillation
from sb3_novelty.common.settings import choose, nearest

METHODS: dict[str, type[NoveltyMethod]] = {
    "ae": Autoencoder,
    "dae": DenoisingAutoencoder,
    "rnd": RandomNetworkDistillation,
    "icm": IntrinsicCuriosity,
    "counts": HashedCounts,
    "noveld": NovelD,
    "ride": Impact,
    "e3b": InverseDynamics,
    "ngu": NeverGiveUp,
    "re3": StateEntropy,
    "disagreement": Disagreement,
    "random": RandomEncoder,
    "constant": Constant,
    "encoder": OwnEncoder,
}


def find_method(method: str | type[NoveltyMethod]) -> tuple[str, type[NoveltyMethod]]:
    """The name and class of a method that is given by name, dotted name or class."""
    if isinstance(method, str) and "." not in method:
        name = choose("VecNoveltyBonus's method", method, METHODS)
        return name, METHODS[name]
    try:
        found = pkgutil.resolve_name(method) if isinstance(method, str) else method
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"The method {method!r} cannot be imported ({error}). {nearest(method, METHODS)}") from error
    if not (isinstance(found, type) and issubclass(found, NoveltyMethod)):
        raise TypeError(f"method must be one of {', '.join(METHODS)}, or a subclass of NoveltyMethod, not {method!r}.")
    return found.__name__, found
