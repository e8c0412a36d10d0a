import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class FreshBuild(build_py):
    """pip builds in the clone, and would install the modules that an older version left there."""

    def run(self):
        shutil.rmtree(Path(self.build_lib, "cobaltlike"), ignore_errors=True)
        super().run()


setup(cmdclass={"build_py": FreshBuild})
