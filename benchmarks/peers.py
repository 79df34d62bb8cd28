"""The peers, which run in an environment of their own."""

import pickle
import subprocess
from pathlib import Path
from typing import Any

import numpy as np


class Peers(subprocess.Popen):
    """Call it with a function of ``peer_worker`` and its arguments, for boxes and seconds."""

    def __init__(self, python: str) -> None:
        worker = Path(__file__).with_name("peer_worker.py")
        super().__init__([python, "-P", worker], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, *request: Any) -> tuple[np.ndarray, float]:
        pickle.dump(request, self.stdin)
        self.stdin.flush()
        return pickle.load(self.stdout)
