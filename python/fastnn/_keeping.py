"""A model's methods for files and for other libraries. Their work is in `fastnn.saving`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from fastnn._claims import changes, reads
from fastnn._stack import Stack

if TYPE_CHECKING:
    from fastnn.models import Sequential
    from fastnn.saving._atomic import FilePath


class Keeping(Stack):
    @functools.cached_property
    def extras(self) -> dict[str, Any]:
        """Plain JSON data that is saved and loaded with the model, such as class labels."""
        return {}

    @reads
    def save(self, filepath: FilePath, *, include_optimizer: bool = True) -> None:
        """Writes one safetensors file, from which `nn.load` carries on exactly.

        If it fails, an existing file stays whole. Without the optimizer, the file loads as a model
        that is not compiled.
        """
        from fastnn.saving._writing import save

        save(cast("Sequential", self), filepath, include_optimizer)

    def save_weights(self, filepath: FilePath) -> None:
        """`save` without the optimizer."""
        self.save(filepath, include_optimizer=False)

    @changes
    def load_weights(self, filepath: FilePath) -> None:
        """Copies a saved model's weights and Normalization statistics, or changes nothing."""
        from fastnn.saving._reading import load_weights

        load_weights(self, filepath)

    @reads
    def export_onnx(self, filepath: FilePath) -> None:
        """Writes `predict` as an ONNX model from "input" to "output", for any number of rows."""
        from fastnn.saving._onnx import export

        export(self, filepath)

    @changes
    def load_torch_state_dict(
        self,
        state_dict: Mapping[str, Any],
        *,
        modules: Sequence[str] | None = None,
        layer_norm_eps: float = 1e-5,
        negative_slope: float = 0.01,
    ) -> None:
        """Copies the weights of PyTorch's Linear, LayerNorm and Embedding, or changes nothing.

        Args:
            state_dict: Tensors or arrays, laid out as in PyTorch.
            modules: The PyTorch module's name for each layer that has weights, such as "fc1".
            layer_norm_eps, negative_slope: Those of the PyTorch model's LayerNorm and LeakyReLU.
                A state dict lacks them, and they must equal this model's.
        """
        from fastnn.saving._torch import load_state_dict

        load_state_dict(self, state_dict, modules, layer_norm_eps, negative_slope)
