"""The extension module. csrc/plan/backend.h states what each call requires of its arguments."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = Any
_Arrays: TypeAlias = Sequence[_Array]
# None on the CPU; on a GPU the device, the stream and a function that allocates bytes.
_Place: TypeAlias = tuple[int, int, Callable[[int], _Array]] | None
# Rule, learning rate, beta1 or momentum, beta2 or rho, epsilon, weight decay, steps taken.
_Step: TypeAlias = tuple[str, float, float, float, float, float, int]
# Loss, Huber's delta, whether to measure accuracy, whether to measure errors.
_Objective: TypeAlias = tuple[str, float, bool, bool]
# L1, L2.
_Penalty: TypeAlias = tuple[float, float]
# An array, or on the CPU the parts of a SparseRows.
_Features: TypeAlias = Any
# Features, targets, the rows' weights, the subset.
_Rows: TypeAlias = tuple[_Features, _Array | None, _Array | None, _Array | None]
# The function that takes a number of rows and gives their mean loss, then the arrays of OwnLoss.
_OwnLoss: TypeAlias = tuple[Callable[[int], float], _Array, _Array, _Array]
# Status, then sums over the rows: loss, correct, squared error, absolute error, gradient norm, and
# the loss without the penalties.
_Outcome: TypeAlias = tuple[
    Literal["ok", "bad_features", "diverged"], float, float, float, float, float, float
]

activations: tuple[str, ...]
has_openmp: bool

def multiply(
    place: _Place,
    a: _Array,
    b: _Array,
    bias: _Array | None,
    out: _Array,
    activation: str,
    precision: str,
    /,
) -> None: ...
def bias_add(place: _Place, x: _Array, bias: _Array, out: _Array, /) -> None: ...
def column_sums(place: _Place, x: _Array, out: _Array, /) -> None: ...
def activate(
    place: _Place, activation: str, x: _Array, gradient: _Array | None, out: _Array, /
) -> None: ...
def softmax(place: _Place, x: _Array, gradient: _Array | None, out: _Array, /) -> None: ...
def loss(
    place: _Place,
    objective: _Objective,
    predictions: _Array,
    targets: _Array,
    mean: _Array | None,
    gradient: _Array | None,
    /,
) -> None: ...
def update(
    place: _Place, step: _Step, parameter: _Array, gradient: _Array, scale: float, slots: _Arrays, /
) -> None: ...
def address(array: _Array, /) -> int: ...
def is_curve(activation: str, /) -> bool: ...
def clipping_scale(norm: float, limit: float, /) -> float: ...
def slot_count(rule: str, /) -> int: ...
def shuffled(count: int, seed: int, first: int, last: int, /) -> NDArray[np.int64]: ...

class Network:
    def __init__(self, inputs: int, dtype: str, precision: str, /) -> None: ...
    def add_dense(
        self, units: int, use_bias: bool, positions: int, frozen: bool, penalty: _Penalty, /
    ) -> None: ...
    def add_activation(self, activation: str, /) -> None: ...
    def add_softmax(self, positions: int, /) -> None: ...
    def add_rescaling(self, scale: float, offset: float, /) -> None: ...
    def add_dropout(self, rate: float, /) -> None: ...
    def add_normalization(self, table: _Array, transform: str, /) -> None: ...
    def add_layer_normalization(self, positions: int, epsilon: float, frozen: bool, /) -> None: ...
    def add_embedding(
        self,
        vocabulary: int,
        units: int,
        id_count: int,
        table: _Array,
        frozen: bool,
        penalty: _Penalty,
        /,
    ) -> None: ...
    def widths(self) -> list[int]: ...
    def predict(
        self, place: _Place, parameters: _Arrays, features: _Features, out: _Array, /
    ) -> _Outcome: ...
    def evaluate(
        self, place: _Place, parameters: _Arrays, rows: _Rows, objective: _Objective, /
    ) -> _Outcome: ...
    def train(
        self,
        place: _Place,
        parameters: _Arrays,
        rows: _Rows,
        objective: _Objective,
        seed: int | None,
        noise: int,
        batch_size: int,
        step: _Step,
        # A float64 row for each step: learning rate, epsilon, a factor on the penalties.
        schedule: _Array | None,
        clip_norm: float,
        slots: Sequence[_Arrays],
        own_loss: _OwnLoss | None,
        progress: Callable[[int], object] | None,
        # The outcome goes on with the sums of each further pass.
        passes: int,
        /,
    ) -> _Outcome: ...
    def forward(
        self,
        place: _Place,
        parameters: _Arrays,
        features: _Features,
        values: _Arrays,
        noise: int,
        /,
    ) -> _Outcome: ...
    def backward(
        self,
        place: _Place,
        parameters: _Arrays,
        values: _Arrays,
        gradient: _Array,
        gradients: Sequence[_Array | None],
        input_gradient: _Array,
        noise: int,
        /,
    ) -> None: ...

def try_dense(x: object, w: object, bias: object, activation: str, /) -> _Array | None: ...
def try_activate(activation: str | None, x: object, gradient: object, /) -> _Array | None: ...
def try_bias_add(x: object, bias: object, /) -> _Array | None: ...
def try_column_sums(x: object, /) -> _Array | None: ...
def try_loss(
    objective: _Objective, x: object, targets: object, gradient: bool, /
) -> _Array | None: ...
def try_predict(
    network: Network,
    layers: list[Any],
    x: object,
    inputs: tuple[int, ...],
    outputs: tuple[int, ...],
    /,
) -> _Array | None: ...
def try_are_below(arrays: Sequence[object], limit: float, /) -> bool | None: ...
def copy_all(arrays: _Arrays, room: _Array, back: bool, /) -> None: ...
def is_plain_update(parameter: object, gradient: object, /) -> bool: ...
def supported_isas() -> list[str]: ...
def get_isa() -> str: ...
def set_isa(name: str, /) -> None: ...
def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def set_cpu_quota(cpus: int, /) -> None: ...
