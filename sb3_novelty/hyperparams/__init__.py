"""The presets as modules, for use outside a checkout: ``-conf sb3_novelty.hyperparams.dqn_dae``."""

from pathlib import Path
from typing import Any

import yaml

# The build copies the YAML files into this package. A checkout keeps them at its top.
_HERE = Path(__file__).parent
FOLDER = _HERE if any(_HERE.glob("*.yml")) else _HERE.parents[1] / "hyperparams"


def load(module_name: str) -> dict[str, Any]:
    """The preset that has the same name as a module of this package."""
    return yaml.safe_load((FOLDER / f"{module_name.rpartition('.')[2]}.yml").read_bytes())
