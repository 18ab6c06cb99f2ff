"""Objects for `fit(callbacks=[...])`, which it calls between epochs."""

from fastnn.callbacks._base import Callback, LambdaCallback
from fastnn.callbacks._rates import LearningRateScheduler, ReduceLROnPlateau
from fastnn.callbacks._stopping import EarlyStopping, StopAtThreshold, StopAtVanishingGradient
from fastnn.callbacks._writing import ModelCheckpoint, TensorBoard

__all__ = [
    "Callback",
    "EarlyStopping",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "StopAtThreshold",
    "StopAtVanishingGradient",
    "TensorBoard",
]
