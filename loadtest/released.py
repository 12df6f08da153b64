"""The previous release, taken from the repository's history."""

import os
import subprocess
from pathlib import Path

RELEASED_COMMIT = "055957d"
_PACKAGES = ("policies", "service")


def released_environment(folder: Path) -> dict[str, str]:
    """Unpack it into `folder`. With the variables that are returned, Python imports it in place of this checkout."""
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", RELEASED_COMMIT, *_PACKAGES]
    archive = subprocess.run(git, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", str(folder)], input=archive, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(folder / package) for package in _PACKAGES)}
