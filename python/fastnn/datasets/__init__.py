"""Data sets. Each module's `load_data` returns `(x_train, y_train), (x_test, y_test)`."""

from fastnn.datasets import digits, fashion_mnist, idx, mnist
from fastnn.datasets._published import data_folder

__all__ = ["data_folder", "digits", "fashion_mnist", "idx", "mnist"]
