"""Fast neural networks on the CPU.

`Model` runs ONNX files and MXNet checkpoints on NumPy arrays, `oxidnn.ops` has single operators,
and `oxidnn.torch.convert` makes a PyTorch model train faster. Only that last module needs PyTorch.
"""

from oxidnn import ops
from oxidnn._model import Model, Port, Session
from oxidnn._native import __version__

__all__ = ["Model", "Port", "Session", "__version__", "ops"]
