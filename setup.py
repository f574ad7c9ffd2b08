"""The metadata is in setup.cfg. This only ships hyperparams/*.yml inside the package."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithPresets(build_py):
    def run(self) -> None:
        super().run()
        for preset in [] if self.editable_mode else Path("hyperparams").glob("*.yml"):
            self.copy_file(str(preset), str(Path(self.build_lib, "sb3_novelty", "hyperparams", preset.name)))


setup(cmdclass={"build_py": BuildWithPresets})
