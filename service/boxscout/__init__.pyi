from .client import AsyncClient, Client
from .errors import (
    BoxscoutError,
    CancelledError,
    DatasetError,
    DeadlineError,
    DeviceError,
    ImageError,
    InvalidInputError,
    ModelError,
    OverloadedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from .pipeline.options import Options
from .pipeline.proposer import Proposer
from .pipeline.results import Proposals

__all__ = [
    "AsyncClient",
    "BoxscoutError",
    "CancelledError",
    "Client",
    "DatasetError",
    "DeadlineError",
    "DeviceError",
    "ImageError",
    "InvalidInputError",
    "ModelError",
    "Options",
    "OverloadedError",
    "Proposals",
    "Proposer",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
]
__version__: str
