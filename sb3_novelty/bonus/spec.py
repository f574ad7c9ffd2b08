"""What the user asked the bonus to be."""

from dataclasses import dataclass
from typing import Any

from sb3_novelty.bonus.methods import NoveltyMethod, find_method
from sb3_novelty.bonus.options import BonusOptions
from sb3_novelty.common.settings import check_settings, defaults, nearest


@dataclass(frozen=True)
class BonusSpec:
    """:param method_settings: The method's own settings, with their defaults."""

    method_name: str
    method_class: type[NoveltyMethod]
    method_settings: dict[str, Any]
    options: BonusOptions


def resolve_settings(method: str | type[NoveltyMethod] = "dae", **settings: Any) -> BonusSpec:
    """Check the wrapper's settings, and split them into the shared options and the method's own."""
    method_name, method_class = find_method(method)
    shared, own = defaults(BonusOptions), defaults(method_class)
    for name in settings.keys() - {*shared, *own}:
        hint = nearest(name, [*shared, *own]) if name != "encoder" else 'Add method="encoder".'
        raise TypeError(f"VecNoveltyBonus has no setting {name!r} with method {method_name!r}. {hint}")
    given = {name: settings.pop(name) for name in shared if name in settings}
    options = BonusOptions(**check_settings("VecNoveltyBonus", BonusOptions, given))
    return BonusSpec(method_name, method_class, {**own, **check_settings("VecNoveltyBonus", method_class, settings)}, options)
