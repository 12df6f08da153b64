"""Earlier releases, taken from the repository's history."""

import os
import subprocess
from pathlib import Path

RELEASES = {1: "055957d", 2: "6cd2bae"}  # by the format that they wrote
_PACKAGES = ("policies", "service")


def released_environment(folder: Path, stored_format: int) -> dict[str, str]:
    """Unpack one into `folder`. With the variables that are returned, Python imports it in place of this checkout."""
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", RELEASES[stored_format], *_PACKAGES]
    archive = subprocess.run(git, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", str(folder)], input=archive, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(folder / package) for package in _PACKAGES)}
