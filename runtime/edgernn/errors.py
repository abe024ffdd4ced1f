"""The errors that a user can cause. Each message names the cause and the remedy."""


class EdgeRNNError(Exception):
    """Base of every error that edgernn raises."""


class InputError(EdgeRNNError):
    """The model cannot take this input."""


class ArtifactError(EdgeRNNError):
    """The artifact is missing, damaged or too new."""


class DeviceError(EdgeRNNError):
    """onnxruntime or the device that was asked for is unusable."""
