"""Turns on the simulation of a Mac's processes for a pytest run, if `MOORAGE_TEST_MAC` names `processes`."""

import os
import sys

import pytest

FOLDER = os.path.dirname(__file__)
IS_SIMULATED = sys.platform == "linux" and "processes" in os.environ.get("MOORAGE_TEST_MAC", "")
IS_LIKE_A_MAC = IS_SIMULATED or sys.platform == "darwin"


def apply():
    """To this process, and to each Python process that inherits its environment."""
    if not IS_SIMULATED:
        return
    sys.path.append(FOLDER)
    __import__("mac_processes").install()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))


def skip_if_linux_only(item):
    for mark in item.iter_markers("linux_only"):
        (reason,) = mark.args
        if IS_LIKE_A_MAC:
            pytest.skip(f"only on Linux: {reason}")
