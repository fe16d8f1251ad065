"""Which probability of an ONNX file is the signal's, in graphs laid out as the converters lay them out."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit

from flesim.consumers.cbm.scoring import Scorer
from flesim.consumers.inference.model import load_model
from flesim.models import model_path
from flesim.stream.errors import BadInput

ML = "ai.onnx.ml"
LAYOUTS = ["zipmap", "classifier", "classifier alone", "lookup", "packed lookup", "ensemble"]
COLUMNS = {"chi2_prim_pos": np.linspace(-2, 2, 70, dtype="f4"), "chi2_prim_neg": np.linspace(1, 0, 70, dtype="f4")}
FIRST, SECOND = COLUMNS.values()


def save(path, nodes, outputs, constants=(), **metadata):
    ports = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 2])]
    graph = helper.make_graph(nodes, "own", ports, [onnx.ValueInfoProto(name=name) for name in outputs], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(ML, 1)])
    model.ir_version = 8
    helper.set_model_props(model, {"feature_names": ",".join(COLUMNS), **metadata})
    onnx.save(model, path)
    return path


def labelled(path, layout, labels, **metadata):
    """The probabilities are the softmax of the two inputs."""
    text = isinstance(labels[0], str)
    own = [0, 1] if layout == "ensemble" else labels if text else [int(label) for label in labels]
    kind = "strings" if isinstance(own[0], str) else "ints"
    linear = {"coefficients": [1.0, 0, 0, 1], "intercepts": [0.0, 0], "post_transform": "SOFTMAX"}
    classifier = helper.make_node(
        "LinearClassifier", ["x"], ["own", "probabilities"], domain=ML, **linear, **{f"classlabels_{kind}": own}
    )
    if layout == "zipmap":
        keys = {f"classlabels_{'strings' if text else 'int64s'}": own}
        nodes = [helper.make_node("Softmax", ["x"], ["y"]), helper.make_node("ZipMap", ["y"], ["p"], domain=ML, **keys)]
        return save(path, nodes, ["p"], **metadata)
    if layout == "classifier alone":
        return save(path, [classifier, helper.make_node("Abs", ["probabilities"], ["p"])], ["p"], **metadata)
    if layout == "classifier":
        nodes = [classifier, helper.make_node("Identity", ["own"], ["label"])]
        return save(path, nodes, ["label", "probabilities"], **metadata)
    table = numpy_helper.from_array(np.array(labels, object if text else None), "classes")
    if layout == "packed lookup" and not text:
        table = helper.make_tensor("classes", TensorProto.INT32, [2], own)
    nodes = [
        classifier if layout == "ensemble" else helper.make_node("Softmax", ["x"], ["probabilities"]),
        helper.make_node("ArgMax", ["probabilities"], ["best"], axis=1),
        helper.make_node("Gather", ["classes", "best"], ["found"]),
        helper.make_node("Flatten", ["found"], ["label"]),
    ]
    return save(path, nodes, ["label", "probabilities"], [table], **metadata)


def scores(path, channel="lambda"):
    return Scorer(load_model(path), load_model(model_path("cbm_pid")), channel).score(COLUMNS)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "labels", [["lambda", "other"], ["Signal", "ghost"], ["sig", "bkg"], ["1", "0"], [1, 0], [1, -1], [True, False]]
)
def test_the_signal_is_found_in_either_place(tmp_path, layout, labels):
    np.testing.assert_allclose(scores(labelled(tmp_path / "a", layout, labels)), expit(FIRST - SECOND), atol=1e-6)
    np.testing.assert_allclose(scores(labelled(tmp_path / "b", layout, labels[::-1])), expit(SECOND - FIRST), atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("labels", [["good", "bad"], [2, 1], [3122, 310], ["K0s", "background"]])
def test_labels_of_which_none_is_plainly_the_signal_must_be_named(tmp_path, layout, labels):
    with pytest.raises(BadInput, match=f"its classes are {labels[0]}, {labels[1]}.*`classes`"):
        scores(labelled(tmp_path / "a", layout, labels))
    named = labelled(tmp_path / "b", layout, labels, classes="signal,background")
    np.testing.assert_allclose(scores(named), expit(FIRST - SECOND), atol=1e-6)


def test_a_label_that_names_a_channel_binds_the_model_to_it(tmp_path):
    with pytest.raises(BadInput, match="trained on kshort candidates"):
        scores(labelled(tmp_path / "a", "zipmap", ["background", "kshort"]))
    mirrored = scores(labelled(tmp_path / "b", "zipmap", ["lambda", "other"]), "antilambda")
    np.testing.assert_allclose(mirrored, expit(SECOND - FIRST), atol=1e-6)


def test_named_classes_that_contradict_the_labels_are_refused(tmp_path):
    with pytest.raises(BadInput, match="labels lambda, other, which its entry `classes` contradicts"):
        load_model(labelled(tmp_path / "a", "zipmap", ["lambda", "other"], classes="background,signal"))


def test_labels_that_cannot_be_traced_are_not_taken_for_0_and_1(tmp_path):
    nodes = [
        helper.make_node("Softmax", ["x"], ["probabilities"]),
        helper.make_node("ArgMax", ["x"], ["best"], axis=1),
        helper.make_node("CategoryMapper", ["best"], ["label"], domain=ML, cats_int64s=[0, 1], cats_strings=["a", "b"]),
    ]
    with pytest.raises(BadInput, match="no class 'signal'"):
        scores(save(tmp_path / "a", nodes, ["label", "probabilities"]))


@pytest.mark.parametrize(
    ("axis", "last", "message"), [(0, "Identity", "depends on the other rows"), (1, "Transpose", r"\(rows, classes\)")]
)
def test_probabilities_along_the_wrong_axis_are_refused(tmp_path, axis, last, message):
    nodes = [helper.make_node("Softmax", ["x"], ["y"], axis=axis), helper.make_node(last, ["y"], ["p"])]
    with pytest.raises(BadInput, match=message):
        load_model(save(tmp_path / "a", nodes, ["p"]))


def test_a_file_from_scikit_learns_converter_needs_no_named_classes(reference_data):
    plain, named = (load_model(reference_data / "faults" / f"{kind}-labels.onnx") for kind in ("text", "number"))
    assert plain.classes == named.classes == ("lambda", "other")
