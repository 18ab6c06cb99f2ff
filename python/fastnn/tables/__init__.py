"""Models of raw tables. Serving one needs only NumPy."""

from fastnn.tables._model import TableModel
from fastnn.tables._table import TableWarning

__all__ = ["TableModel", "TableWarning"]
