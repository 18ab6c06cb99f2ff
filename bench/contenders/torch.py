"""PyTorch: eager with fused optimizers, or with a whole epoch captured in one CUDA graph."""

import gc
from contextlib import nullcontext
from functools import partial

import torch
from torch.nn import functional

from bench.contenders import Contender, Trainer, torch_recipes

aten = torch.ops.aten


def _cross_entropy_backward(logits, labels):
    """In place, which is faster than autograd."""
    gradient = torch.softmax(logits, 1)
    gradient.scatter_add_(1, labels[:, None], gradient.new_full((len(labels), 1), -1))
    return gradient.div_(len(labels))


OPS = {
    "matmul": torch.mm,
    "bias_add": torch.add,
    "bias_add_backward": lambda grad: grad.sum(0),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softmax": lambda x: torch.softmax(x, 1),
    "relu_backward": lambda x, grad: aten.threshold_backward.default(grad, x, 0),
    "sigmoid_backward": lambda x, grad: aten.sigmoid_backward.default(grad, torch.sigmoid(x)),
    "tanh_backward": lambda x, grad: aten.tanh_backward.default(grad, torch.tanh(x)),
    "softmax_cross_entropy": functional.cross_entropy,
    "softmax_cross_entropy_backward": _cross_entropy_backward,
}


def _forward(workload, weights, x):
    if x.dtype == torch.uint8:
        x = x * (1 / 255)
    for layer, activation in enumerate(workload.activations):
        x = OPS[activation](torch.addmm(weights[2 * layer + 1], x, weights[2 * layer]))
    return torch.addmm(weights[-1], x, weights[-2])


class Torch(Contender):
    capturable = False

    def select(self, row):
        if self.on_gpu:
            torch.set_float32_matmul_precision("high" if row.precision == "tf32" else "highest")

    def wait(self, result):
        if self.on_gpu:
            torch.cuda.synchronize()

    def to_numpy(self, result):
        result = result.detach().cpu()
        return (result.float() if result.dtype == torch.bfloat16 else result).numpy()

    def put(self, array):
        return torch.from_numpy(array).to(self.device)

    def op(self, row):
        # The copy has PyTorch's alignment, which is wider than NumPy's.
        arrays = row.viewed([self.put(array).clone() for array in row.stored()])
        if row.precision != "bf16":
            return partial(OPS[row.op], *arrays)
        a, b = arrays
        if row.ready:
            return partial(torch.mm, a.bfloat16(), b.bfloat16())
        return lambda: torch.mm(a.bfloat16(), b.bfloat16(), out_dtype=torch.float32)

    def parameters(self, row):
        return [self.put(weight).clone() for weight in row.workload.weights()]

    def predict(self, row, x, y):
        weights = self.parameters(row)
        return lambda: _forward(row.workload, weights, torch.from_numpy(x)).softmax(1).numpy()

    def fit(self, row, x, y):
        workload, x, y = row.workload, self.put(x), self.put(y)
        weights = [weight.requires_grad_() for weight in self.parameters(row)]
        if workload.optimizer == "adam":
            options = {"fused": True, "capturable": self.capturable}
            optimizer = torch.optim.Adam(weights, workload.learning_rate, **options)
        else:
            optimizer = torch.optim.SGD(weights, workload.learning_rate, fused=True)
        loss = functional.cross_entropy if workload.classifies else functional.mse_loss
        precision = nullcontext
        if row.precision == "bf16":
            precision = partial(torch.autocast, self.device, torch.bfloat16, cache_enabled=False)

        def batches(array, order):
            # One gather saves a GPU its launches; a gather for each batch stays in a CPU's cache.
            if self.on_gpu:
                return array.index_select(0, order).split(workload.batch)
            return (array.index_select(0, rows) for rows in order.split(workload.batch))

        def train(order):
            for features, targets in zip(batches(x, order), batches(y, order), strict=True):
                with precision():
                    value = loss(_forward(workload, weights, features), targets)
                value.backward()
                optimizer.step()
                for weight in weights:
                    weight.grad = None

        train = self.compile(train, len(y), workload.batch, weights, optimizer)
        return Trainer(
            lambda: train(torch.randperm(len(y), device=self.device)),
            lambda: [self.to_numpy(weight) for weight in weights],
        )

    train_on_batch = own_loop = fit

    def fit_recipe(self, recipe, x, y, weights, cleanup):
        return torch_recipes.fit(recipe, x, y, weights)

    def compile(self, train, rows, batch, weights, optimizer):
        return train

    def adam_step(self, parameter, gradient, rate):
        parameter = torch.from_numpy(parameter)
        parameter.grad = torch.from_numpy(gradient)
        return torch.optim.Adam([parameter], rate, fused=True).step


class TorchGraph(Torch):
    capturable = True

    def compile(self, train, rows, batch, weights, optimizer):
        start = [weight.detach().clone() for weight in weights]
        order = torch.arange(rows, device=self.device)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

        # A few eager steps make the optimizer's state and cuBLAS's workspace. They are undone.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            train(order[: 3 * batch + rows % batch])
        torch.cuda.synchronize()
        for weight, first in zip(weights, start, strict=True):
            weight.detach().copy_(first)
        for state in optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        torch.cuda.synchronize()

        gc.collect()  # freeing an older graph during the capture would end it
        with torch.cuda.graph(graph, stream=stream):
            train(order)

        def replay(shuffled):
            order.copy_(shuffled)
            graph.replay()

        replay.captured = train  # a graph does not keep the tensors that it reads alive
        return replay
