"""Model files, ONNX export and PyTorch import. All but `load` are methods of the model."""

from fastnn.saving._reading import load

__all__ = ["load"]
