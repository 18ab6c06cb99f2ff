"""Lazy input pipelines in the manner of `tf.data`."""

from fastnn.data._dataset import AUTOTUNE, Dataset
from fastnn.data._elements import TensorSpec

__all__ = ["AUTOTUNE", "Dataset", "TensorSpec"]
