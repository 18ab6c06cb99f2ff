"""Pictures of training and of trained models. Each function returns a matplotlib figure."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("nn.plot needs matplotlib, which the extra 'all' installs") from error

from fastnn.plot._examples import decision_boundary, images
from fastnn.plot._losses import learning_curves, loss_against_size, loss_surface
from fastnn.plot._reports import confusion_matrix, precision_recall, roc

__all__ = [
    "confusion_matrix",
    "decision_boundary",
    "images",
    "learning_curves",
    "loss_against_size",
    "loss_surface",
    "precision_recall",
    "roc",
]
