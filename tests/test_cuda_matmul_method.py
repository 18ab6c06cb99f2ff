"""The choice of a matmul's kernel, for cards that need not be present."""

import itertools
from ctypes import byref

import pytest

from cuda_kernels import library
from cuda_kernels import matmul as mm
from cuda_kernels.matmul import Card, Matmul, Tensor

KIB = 1024
CARDS = {
    "T4": Card(75, 75, 40, 64 * KIB),
    "A100": Card(80, 80, 108, 163 * KIB),
    "RTX 4090": Card(89, 80, 128, 99 * KIB),
    "H100": Card(90, 90, 132, 227 * KIB),
    "H100 from PTX": Card(90, 80, 132, 227 * KIB),
    "RTX 5090": Card(120, 120, 170, 99 * KIB),
}
SIZES = [0, 1, 10, 257, 4096, 100_000, 2**31 + 5]
SHAPES = [
    (m, k, n) for m, k, n in itertools.product(SIZES, repeat=3) if max(m * k, k * n, m * n) < 2**35
]
ARITHMETIC = [("float64", "tf32"), *(("float32", precision) for precision in mm.PRECISIONS)]


def product(m, k, n, dtype="float32", precision="full"):
    code = mm.DTYPES.index(dtype)
    a, b, out = (Tensor(None, code, rows, cols, cols, 1) for rows, cols in [(m, k), (k, n), (m, n)])
    return Matmul(a, b, out, mm.PRECISIONS.index(precision))


def block_count(m, n, method):
    tile = mm.tiles()[method.tile]
    return -(-m // tile.rows) * -(-n // tile.cols) * method.parts


@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC)
@pytest.mark.parametrize("name", CARDS)
def test_the_card_can_run_what_is_chosen_at_the_precision_asked(name, dtype, precision):
    card, tiles = CARDS[name], mm.tiles()
    rounds = dtype == "float32" and card.compiled_for >= 80
    for m, k, n in SHAPES:
        matmul = product(m, k, n, dtype, precision)
        method = mm.choose(card, matmul)
        operands = 8 * (m * k + k * n)
        assert mm.workspace_bytes(card, matmul, method) <= 2 * operands + 2**26
        if method.warpgroups:
            assert (card.compiled_for, dtype) == (90, "float32")
            assert 0 < min(m, k, n) <= max(m, k, n) < 2**31
            continue
        tile = tiles[method.tile]
        assert mm.CORES[tile.core] in (dtype, precision if rounds else dtype)
        assert 2 <= method.stages <= 4
        assert library().shared_size(byref(method)) <= card.shared_bytes
        assert method.parts >= 1
        assert not method.cluster or (card.compiled_for >= 90 and method.parts <= 8)
        assert block_count(m, n, method) < 2**31
        if m * n <= 4096 * (m + n):
            assert k <= 4096 * method.parts, "a chain of additions is too long"


@pytest.mark.parametrize(
    "shape",
    [(256, 1024, 1024), (1024, 256, 1024), (1, 4096, 4096), (4096, 4096, 1), (10, 10**6, 7)],
    ids=str,
)
@pytest.mark.parametrize("precision", mm.PRECISIONS)
@pytest.mark.parametrize("name", ["T4", "A100", "H100"])
def test_small_and_narrow_products_fill_the_card(name, precision, shape):
    method = mm.choose(CARDS[name], product(*shape, precision=precision))
    assert not method.warpgroups
    assert block_count(shape[0], shape[2], method) >= 0.55 * CARDS[name].multiprocessors


@pytest.mark.parametrize("precision", mm.PRECISIONS)
def test_large_products_get_the_fastest_arithmetic(precision):
    matmul = product(4096, 4096, 4096, precision=precision)
    assert mm.choose(CARDS["H100"], matmul).warpgroups
    tile = mm.tiles()[mm.choose(CARDS["A100"], matmul).tile]
    assert mm.CORES[tile.core] == ("float32" if precision == "full" else precision)


@pytest.mark.parametrize(("precision", "size"), [("full", 6), ("tf32", 0), ("bf16", 2)])
def test_only_large_operands_on_hopper_are_worth_a_packed_copy(precision, size):
    def packed(name, *shape):
        matmul = product(*shape, precision=precision)
        return library().packed_size(byref(CARDS[name]), byref(matmul), byref(matmul.a))

    assert packed("H100", 4096, 1024, 4096) == 4096 * 1024 * size
    assert packed("H100", 4096, 1024, 10) == packed("A100", 4096, 1024, 4096) == 0
