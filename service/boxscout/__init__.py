"""A few tight, ranked boxes around the objects in an image, whatever their class."""

from importlib.metadata import version

import lazy_loader

__version__ = version("boxscout")

# The names in __init__.pyi load on first use: a client needs no ONNX Runtime, the library no gRPC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
