"""ONNX Runtime, with all its graph optimisations."""

import os

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from bench.contenders import Contender


def _model(workload):
    nodes = []
    for layer, activation in enumerate((*workload.activations, "softmax")):
        inputs = [f"x{layer}", f"w{2 * layer}", f"w{2 * layer + 1}"]
        nodes.append(helper.make_node("Gemm", inputs, [f"sums{layer}"]))
        nodes.append(helper.make_node(activation.title(), [f"sums{layer}"], [f"x{layer + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [None, workload.widths[i]])
        for i in (0, len(workload.shapes))
    )
    weights = [numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(workload.weights())]
    graph = helper.make_graph(nodes, "network", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def session_of(workload):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    model = _model(workload).SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxRuntime(Contender):
    def predict(self, row, x, y):
        session = session_of(row.workload)
        return lambda: session.run(None, {"x0": x})[0]
