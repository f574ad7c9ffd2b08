"""What the user asked the bonus to be."""

from dataclasses import dataclass
from typing import Any

from sb3_novelty.bonus.episodic import EPISODIC_TERMS
from sb3_novelty.bonus.methods import NoveltyMethod, find_method
from sb3_novelty.bonus.options import BonusOptions
from sb3_novelty.common.settings import check_settings, choose, defaults, nearest

_OWNER = "VecNoveltyBonus"


@dataclass(frozen=True)
class BonusSpec:
    """The settings of the method and of the episodic term come with their defaults."""

    method_name: str
    method_class: type[NoveltyMethod]
    method_settings: dict[str, Any]
    episodic: str | None
    episodic_settings: dict[str, Any]
    options: BonusOptions

    def setting_names(self) -> list[str]:
        return ["method", "episodic", *self.method_settings, *self.episodic_settings, *defaults(BonusOptions)]


def resolve_settings(method: str | type[NoveltyMethod] = "dae", episodic: str | None = "auto", **settings: Any) -> BonusSpec:
    """Check the wrapper's settings, and give each to its owner. Where two have a setting of one name, it is the method's."""
    method_name, method_class = find_method(method)
    term = choose(f"{_OWNER}'s episodic", "none" if episodic is None else episodic, ["auto", "none", *EPISODIC_TERMS])
    term_name = {"auto": method_class.episodic, "none": None}.get(term, term)
    if settings.get("beta") is None:
        settings.pop("beta", None)
    elif "beta" in defaults(method_class):
        raise ValueError(f"beta is the size of the bonus, and {method_name} has a setting of that name too. Rename that one.")

    def take(owner: Any) -> dict[str, Any]:
        given = {name: settings.pop(name) for name in defaults(owner) if name in settings}
        return {**defaults(owner), **check_settings(_OWNER, owner, given)}

    own = take(method_class)
    episodic_settings = take(EPISODIC_TERMS[term_name]) if term_name else {}
    spec = BonusSpec(method_name, method_class, own, term_name, episodic_settings, BonusOptions(**take(BonusOptions)))
    for name in settings:
        hint = nearest(name, spec.setting_names()) if name != "encoder" else 'Add method="encoder".'
        raise TypeError(f"{_OWNER} has no setting {name!r} with method {method_name!r}. {hint}")
    return spec
