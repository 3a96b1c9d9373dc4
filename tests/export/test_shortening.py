import json

import numpy as np
import onnx
import onnx.parser
import pytest

from fusion_engine.export.shortening import for_usual_rows, shortened
from fusion_engine.export.shortening.usual import NOTES
from fusion_engine.runtime.graphs import open_graph

SEEDS = range(60)
# Each stage maps (1, 3) to (1, 3), and gets weights of its own in each view.
STAGES = [
    ["{y} = Mul({x}, {row})"],
    ["{y} = Sub({number}, {x})"],
    ["{y} = Gemm<transB=1>({x}, {matrix}, {row})"],
    ["{y} = Gemm<alpha=2.0>({x}, {matrix})"],
    ["{y} = MatMul({x}, {matrix})"],
    ["{y} = Clip({x}, {number})"],
    ["{y} = Softmax({x})"],
    ["{y}a = ReduceMax<keepdims=0>({x}, one)", "{y}b = Unsqueeze({y}a, one)", "{y} = Sub({x}, {y}b)"],
    ["{y}a = Greater({x}, {number})", "{y} = Where({y}a, {x}, {row})"],
    ["{y}a = Transpose({x})", "{y}b = Mul({y}a, {x})", "{y} = ReduceMean({y}b, zero)"],
    ["{y}a = Squeeze({x}, zero)", "{y}b = Slice({y}a, zero, one, zero)", "{y} = Add({x}, {y}b)"],
    ["{y}a = Gather(trust, {view})", "{y} = Mul({x}, {y}a)"],
    ["{y} = Add({x}, shared)"],
    ["{y} = Div({x}, {row})"],
    ["{y}a = ReduceL2<keepdims=0>({x}, one)", "{y} = Mul({x}, {y}a)"],
    ["{y} = Gather<axis=1>({x}, order)"],
    ["{y}a = Squeeze({x}, zero)", "{y}b = Gather({y}a, order)", "{y} = Unsqueeze({y}b, zero)"],
    ["{y}a = Concat<axis=1>(shared, {x})", "{y}b = Relu({y}a)", "{y} = Slice({y}b, two, five, one)"],
    ["{y}a = Transpose({x})", "{y}b = MatMul({matrix}, {y}a)", "{y} = Transpose({y}b)"],
    [
        "{y}a = Mul({x}, shared)",
        "{y}b = ReduceSum({y}a, one)",
        "{y}c = Mul({y}b, {x})",
        "{y} = Add({y}c, shared)",
    ],
    ["{y}a = Tanh({x})", "{y}b = Exp({y}a)", "{y}c = Mul({y}b, square)", "{y} = Log({y}c)"],
    ["{y}a = Pow({x}, square)", "{y}b = Add({y}a, unit)", "{y}c = Reciprocal({y}b)", "{y} = Mul({y}c, {x})"],
    ["{y}a = Less({x}, {number})", "{y} = Where({y}a, {x}, nought)"],
    [
        "{y}a = Less({x}, {row})",
        "{y}b = Where({y}a, five, two)",
        "{y}c = Cast<to=1>({y}b)",
        "{y} = Sub({y}c, {x})",
    ],
    ["{y}a = Greater({row}, {number})", "{y} = Where({y}a, {x}, shared)"],
    ["{y} = Clip({x}, nought, unit)"],
    ["{y}a = Abs({x})", "{y}b = Sqrt({y}a)", "{y}c = Sign({x})", "{y} = Mul({y}b, {y}c)"],
    ["{y}a = Max({x}, {number})", "{y}b = Neg({y}a)", "{y} = Min({y}b, shared)"],
    ["{y}a = Div(unit, {x})", "{y} = Clip({y}a, nought, square)"],
    ["{y}a = ReduceL2({x}, one)", "{y}b = Pow({y}a, square)", "{y} = Sub({x}, {y}b)"],
    [
        "{y}a = Transpose({x})",
        "{y}b = Add({y}a, shared)",
        "{y}c = Mul({y}b, {y}a)",
        "{y}d = ReduceSum({y}c, zero)",
        "{y} = Add({y}d, {row})",
    ],
    ["{y}a = MatMul({x}, {wide})", "{y}b = Relu({y}a)", "{y} = MatMul({y}b, {narrow})"],
]


def parallel_views(stages, views, random):
    """Return a graph that runs the same stages on each view, and joins the results."""
    constants = {"zero": [0], "one": [1], "two": [2], "five": [5], "order": [2, 0, 0]}
    constants |= {"nought": np.float32(0), "unit": np.float32(1), "square": np.float32(2)}
    lines = [f"{', '.join(f'v{v}_0' for v in range(views))} = Split<axis=1, num_outputs={views}>(readings)"]
    for view in range(views):
        for place, stage in enumerate(stages):
            shapes = {"row": (3,), "number": (), "matrix": (3, 3), "wide": (3, 64), "narrow": (64, 3)}
            own = {kind: random.normal(size=shape).astype(np.float32) for kind, shape in shapes.items()}
            own["view"] = np.array(view)
            constants |= {f"{kind}{view}_{place}": value for kind, value in own.items()}
            names = {kind: f"{kind}{view}_{place}" for kind in own}
            lines += [line.format(x=f"v{view}_{place}", y=f"v{view}_{place + 1}", **names) for line in stage]
    lines.append(f"joined = Concat<axis=0>({', '.join(f'v{v}_{len(stages)}' for v in range(views))})")
    lines.append(f"first = Neg(v0_{len(stages) // 2})")
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> views (float[1, {3 * views}] readings, '
        f"float[{views}, 1] trust, "
        f"float[1, 3] shared) => (float[{views}, 3] joined, float[1, 3] first) {{ {' '.join(lines)} }}"
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    return model.SerializeToString()


def made_up(seed):
    """Return a random graph, and a function that makes inputs for it."""
    random = np.random.default_rng(seed)
    views = int(random.integers(2, 5))
    graph = parallel_views([STAGES[i] for i in random.integers(len(STAGES), size=6)], views, random)
    shapes = {"readings": (1, 3 * views), "trust": (views, 1), "shared": (1, 3)}
    return graph, lambda: {
        name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()
    }


def parsed(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    return model.SerializeToString()


def noted(graph, *notes):
    model = onnx.load_from_string(graph)
    model.metadata_props.add(key=NOTES, value=json.dumps(notes))
    return model.SerializeToString()


def operators(graph):
    return [node.op_type for node in onnx.load_from_string(graph).graph.node]


def assert_alike(found, wanted):
    for own, other in zip(found, wanted, strict=True):
        size = max(1, np.abs(other[np.isfinite(other)]).max(initial=0))
        np.testing.assert_allclose(own, other, atol=1e-4 * size, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_graph_gives_the_same_results_and_keeps_a_nan_to_its_view(seed):
    graph, inputs = made_up(seed)
    plain, short, feed = open_graph(graph, 1), open_graph(shortened(graph), 1), inputs()
    wanted = plain.run(None, feed)
    assert_alike(short.run(None, feed), wanted)
    feed["readings"][0, -1] = (np.nan, np.inf)[seed % 2]
    joined, first = short.run(None, feed)
    assert_alike([joined[:-1], first], [wanted[0][:-1], wanted[1]])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_graph_for_usual_rows_is_right_within_the_noted_ranges_and_owns_up_outside(seed):
    graph, inputs = made_up(seed)
    random, name = np.random.default_rng(seed), f"v0_{seed % 3 + 1}"
    least, most = random.choice([-np.inf, -1, 0, 0.5]), random.choice([1, 4, np.inf])
    usual = open_graph(for_usual_rows(noted(graph, ("trust", 1, 1), (name, least, most))), 1)
    model = onnx.load_from_string(graph)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    plain = open_graph(model.SerializeToString(), 1)
    for _ in range(20):
        feed = inputs()
        assert usual.run(None, feed)[-1] != 0
        feed["trust"][:] = 1
        (*wanted, value), (*found, unusual) = plain.run(None, feed), usual.run(None, feed)
        if unusual == 0:
            assert_alike(found, wanted)
        else:
            assert not ((value > least + 1e-4) & (value < most - 1e-4)).all()
        feed["readings"][0, -1] = (np.nan, np.inf)[seed % 2]
        assert usual.run(None, feed)[-1] != 0


def test_a_noted_range_removes_the_work_that_it_makes_needless():
    text = "(float[1, 3] x) => (float[1, 3] y) { a = Less(x, k) b = Sin(x) c = Where(a, x, b) y = Cos(c) }"
    graph = parsed(text, k=np.float32(5))
    assert {"Sin", "Where"} <= set(operators(for_usual_rows(graph)))
    assert not {"Less", "Sin", "Where"} & set(operators(for_usual_rows(noted(graph, ("x", -9, 4)))))


def test_a_run_of_affine_stages_becomes_one_product():
    text = """(float[1, 4] x) => (float[1, 2] y) {
        a = Mul(x, row) b = MatMul(a, matrix) c = Gather<axis=1>(b, order) d = Add(c, x)
        y = Gemm(d, last, bias)
    }"""
    random = np.random.default_rng(0)
    shapes = {"row": (4,), "matrix": (4, 4), "last": (4, 2), "bias": (2,)}
    weights = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    assert operators(shortened(parsed(text, order=[3, 2, 1, 0], **weights))) == ["Gemm"]


@pytest.mark.parametrize("shorten", [shortened, for_usual_rows])
@pytest.mark.parametrize(
    ("steps", "centre", "factor"),
    [("b = Mul(a, k) y = MatMul(b, matrix)", 1e6, 0.3), ("b = Add(a, k) y = Log(b)", 1, 1e-12)],
    ids=["a large mean", "a tiny floor"],
)
def test_folding_loses_no_digits_to_a_difference(shorten, steps, centre, factor):
    constants = {"centre": centre, "k": factor, "matrix": np.random.default_rng(0).normal(size=(3, 3))}
    text = f"(float[1, 3] x) => (float[1, 3] y) {{ a = Sub(x, centre) {steps} }}"
    graph = parsed(text, **{name: np.asarray(value, np.float32) for name, value in constants.items()})
    feed = {"x": np.array([[0, 1, 2]], np.float32) + centre}
    assert_alike(open_graph(shorten(graph), 1).run(["y"], feed), open_graph(graph, 1).run(None, feed))


def test_more_views_cost_no_more_nodes():
    stages, random = [STAGES[index] for index in (0, 2, 7, 8, 11)], np.random.default_rng(0)
    two, eight = (onnx.load_from_string(shortened(parallel_views(stages, views, random))) for views in (2, 8))
    assert len(eight.graph.node) == len(two.graph.node)


def test_a_graph_whose_shapes_depend_on_values_is_left_alone():
    graph = parsed("(float[3] x) => (int64[1, n] y) { y = NonZero(x) }")
    assert shortened(graph) == graph
    assert for_usual_rows(graph) is None
