"""The edge network in ONNX Runtime."""

from boxscout_core.arrays import Floats
from boxscout_models.runtime.sessions import Features, Runtime
from boxscout_models.store import StoredModel


class EdgeNetwork:
    """Soft edge strength from the trunk that the refiner shares."""

    def __init__(self, model: StoredModel, runtime: Runtime) -> None:
        self.graphs = [runtime.load_graph(model, name) for name in ("trunk.onnx", "decoder.onnx")]

    @staticmethod
    def get_strength(features: Features) -> Floats:
        """The (height, width) edge strength, from 0 to 1, of the image that ``graphs`` ran on."""
        return features["strength"][: features.height, : features.width]
