"""flesim's own evaluators of a network, against ONNX Runtime on the same file."""

import numpy as np
import onnx
import pytest

from flesim.consumers.inference.dense import Dense
from flesim.consumers.inference.gpu import on_gpu
from flesim.consumers.inference.model import build_model, load_model
from flesim.consumers.inference.network import Network, onnxruntime
from flesim.models import model_path
from flesim.stream.errors import BadInput
from flesim.training.mlp_graph import Encoding, write_graph


def random_network(widths, slope=0.0, logarithm=(False, True, False), flagged=(0, 1), bound=5.0):
    generator, inputs = np.random.default_rng(1), 3 + len(flagged)
    real = lambda *values: np.array(values, np.float32)  # noqa: E731
    encoding = Encoding(
        real(0.3, 1, 2),
        np.where(logarithm, 1e-3, -bound).astype(np.float32),
        real(bound, bound, bound),
        np.array(logarithm),
        np.array(flagged, np.int64),
        generator.normal(size=inputs).astype(np.float32),
        np.full(inputs, 2, np.float32),
    )
    layers = [
        (generator.normal(0, before**-0.5, (after, before)).astype(np.float32), real(*generator.normal(size=after)))
        for before, after in zip((inputs, *widths), widths, strict=False)
    ]
    return write_graph(["a", "b", "c"], [str(name) for name in range(widths[-1])], encoding, layers, slope)


def rows_for(model, rows=333):
    generator = np.random.default_rng(2)
    odd = generator.choice([np.nan, np.inf, -np.inf, 0, -1], (len(model.features), rows))
    return list(np.where(generator.random(odd.shape) < 0.05, odd, generator.lognormal(size=odd.shape)).astype("f4"))


@pytest.mark.parametrize(
    "shape",
    [
        {"widths": (10, 2), "flagged": ()},
        {"widths": (7, 5, 3), "slope": 0.1},
        {"widths": (300, 33, 9, 11), "logarithm": (True, True, True)},
        {"widths": (16, 16, 2), "logarithm": (False, False, False)},
    ],
    ids=str,
)
def test_any_network_of_ours_gives_what_onnx_runtime_does(shape, monkeypatch):
    monkeypatch.setattr("flesim.consumers.inference.gpu.BLOCK", 128)
    model = build_model("mlp", random_network(**shape))
    assert isinstance(model.evaluator, Dense)
    columns = rows_for(model)
    expected = Network(model.payload, "it").probabilities(columns)
    assert expected.std(axis=0).max() > 0.01
    for evaluator in (model.evaluator, on_gpu(model, np).evaluator):
        np.testing.assert_allclose(evaluator.probabilities(columns), expected, atol=3e-6)


@pytest.mark.parametrize("name", ["default", "paper", "cbm_pid", "xi", "gluex_charged_mlp"])
def test_the_shipped_networks_do_too(name):
    model = load_model(model_path(name))
    assert isinstance(model.evaluator, Dense)
    columns = rows_for(model)
    expected = Network(model.payload, name).probabilities(columns)
    np.testing.assert_allclose(model.evaluator.probabilities(columns), expected, atol=5e-5)


def with_tanh(network):
    next(node for node in network.graph.node if node.op_type == "Relu").op_type = "Tanh"


def with_a_scaled_layer(network):
    last = [node for node in network.graph.node if node.op_type == "Gemm"][-1]
    last.attribute.append(onnx.helper.make_attribute("alpha", 2.0))


def with_listed_numbers(network):
    first = network.graph.initializer[0]
    first.float_data.extend(onnx.numpy_helper.to_array(first).ravel())
    first.ClearField("raw_data")


def with_a_layer_bypassed(network):
    layers = [node for node in network.graph.node if node.op_type == "Gemm"]
    layers[-1].input[0] = layers[-2].input[0]


def with_operands_swapped(network):
    next(node for node in network.graph.node if node.op_type == "Sub").input.reverse()


def with_one_fill_for_all(network):
    first = network.graph.initializer[0]
    first.CopyFrom(onnx.numpy_helper.from_array(np.ones((1, 1), np.float32), first.name))


@pytest.mark.parametrize(
    "edit",
    [
        with_tanh,
        with_a_scaled_layer,
        with_listed_numbers,
        with_a_layer_bypassed,
        with_operands_swapped,
        with_one_fill_for_all,
    ],
)
def test_a_file_of_ours_that_was_edited_means_what_it_now_says(edit):
    network = onnx.load_from_string(random_network((8, 8, 2)))
    edit(network)
    model = build_model("mlp", network.SerializeToString())
    columns = rows_for(model)
    expected = Network(model.payload, "it").probabilities(columns)
    np.testing.assert_allclose(model.evaluator.probabilities(columns), expected, atol=3e-6)


def test_new_metadata_leaves_a_file_ours_and_the_runtimes_own_format_runs(tmp_path):
    network = onnx.load_from_string(random_network((8, 2)))
    network.metadata_props.add(key="threshold", value="0.9")
    model = build_model("mlp", network.SerializeToString())
    assert isinstance(model.evaluator, Dense) and model.threshold == 0.9
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "network.ort")
    onnxruntime.InferenceSession(model.payload, options, providers=["CPUExecutionProvider"])
    scores = (each.evaluator.probabilities(rows_for(model)) for each in (model, load_model(tmp_path / "network.ort")))
    np.testing.assert_allclose(*scores, atol=3e-6)


def test_an_overflow_is_an_error_and_no_score():
    model = build_model("mlp", random_network((64, 64, 2), logarithm=(False, False, False), bound=np.inf))
    with pytest.raises(BadInput, match="gave NaN"):
        model.predict({name: np.full(2, np.inf, np.float32) for name in model.features})
