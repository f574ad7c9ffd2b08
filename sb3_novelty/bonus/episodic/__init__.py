"""Ways to measure whether a step is new in its own episode, each behind :class:`EpisodicTerm`."""

from sb3_novelty.bonus.episodic.base import EpisodicTerm
from sb3_novelty.bonus.episodic.elliptical import Elliptical
from sb3_novelty.bonus.episodic.nearest import NearestNeighbours
from sb3_novelty.bonus.episodic.visits import FirstVisit, VisitCounts

EPISODIC_TERMS: dict[str, type[EpisodicTerm]] = {
    "first_visit": FirstVisit,
    "counts": VisitCounts,
    "knn": NearestNeighbours,
    "elliptical": Elliptical,
}
