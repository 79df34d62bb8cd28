"""The root of all errors, and those of models and devices. Messages are written for the user."""


class BoxscoutError(Exception):
    """The base of all errors that boxscout raises intentionally."""


class ModelError(BoxscoutError, ValueError):
    """A model directory cannot be used; the message names the directory and the cause."""


class DeviceError(BoxscoutError, RuntimeError):
    """The requested device does not work; the message names the cause."""
