"""Optimizers, with the update rules of `torch.optim`."""

from fastnn.optimizers import schedules as schedules
from fastnn.optimizers._base import Optimizer
from fastnn.optimizers._rules import SGD, Adam, AdamW, RMSprop, get

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "get"]
