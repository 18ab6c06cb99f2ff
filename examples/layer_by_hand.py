"""One dense layer, forward and backward, from the kernels in `nn.ops`."""

import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
x = rng.normal(size=(4, 3))  # 4 examples with 3 features
targets = rng.uniform(size=(4, 2))
w = rng.normal(size=(3, 2))
bias = np.zeros(2)

# Forward: weigh the features, add the bias, squash, and compare with the targets.
z = nn.ops.bias_add(nn.ops.matmul(x, w), bias)
y = nn.ops.sigmoid(z)
loss = nn.ops.mse(y, targets)

# Backward: the same steps in reverse. Each turns the gradient at its output into that at its input.
dy = nn.ops.mse_backward(y, targets)
dz = nn.ops.sigmoid_backward(z, dy)
dbias = nn.ops.bias_add_backward(dz)
dx, dw = nn.ops.matmul_backward(x, w, dz)


def loss_at(w, bias):
    return nn.ops.mse(nn.ops.dense(x, w, bias, "sigmoid"), targets)  # the layer in one kernel


# A gradient says how the loss answers a small change in a weight.
nudge = np.zeros_like(w)
nudge[0, 0] = 1e-6
measured = (loss_at(w + nudge, bias) - loss_at(w - nudge, bias)) / 2e-6
print(f"gradient by the chain rule: {dw[0, 0]:.8f}")
print(f"gradient by nudging: {measured:.8f}")

# So a step against it lowers the loss.
print(f"loss before the step: {loss:.4f}")
print(f"loss after the step: {loss_at(w - dw, bias - dbias):.4f}")
