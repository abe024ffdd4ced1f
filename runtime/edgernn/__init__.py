"""Run converted Keras recurrent models, without TensorFlow."""

from edgernn.errors import ArtifactError, DeviceError, EdgeRNNError, InputError
from edgernn.host_process import prepare_for_forks
from edgernn.model import Model, load
from edgernn.results import Classification, Forecast, Result, Tags, Transcript, Values
from edgernn.stream import Stream, WindowStream

__version__ = "0.4.0"
__all__ = [
    "ArtifactError",
    "Classification",
    "DeviceError",
    "EdgeRNNError",
    "Forecast",
    "InputError",
    "Model",
    "Result",
    "Stream",
    "Tags",
    "Transcript",
    "Values",
    "WindowStream",
    "load",
]

prepare_for_forks()
