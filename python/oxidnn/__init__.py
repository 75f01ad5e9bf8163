"""Fast neural networks on the CPU.

`Model` runs ONNX files and MXNet checkpoints on NumPy arrays, and `InferenceSession` gives it ONNX
Runtime's interface. `oxidnn.ops` has single operators, and `oxidnn.torch.convert` makes a PyTorch
model train faster. Only that last module needs PyTorch.
"""

from oxidnn import ops
from oxidnn._inference_session import InferenceSession
from oxidnn._model import Metadata, Model, Port, Session, Step
from oxidnn._native import __version__

__all__ = ["InferenceSession", "Metadata", "Model", "Port", "Session", "Step", "__version__", "ops"]
