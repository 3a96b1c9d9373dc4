import numpy as np
import onnx
import onnx.parser
import pytest

from fusion_engine.export.shortening import shortened
from fusion_engine.runtime.graphs import open_graph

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
]


def parallel_views(stages, views, random):
    """Return a graph that runs the same stages on each view, and joins the results."""
    constants = {"one": np.array([1]), "zero": np.array([0])}
    lines = [f"{', '.join(f'v{v}_0' for v in range(views))} = Split<axis=1, num_outputs={views}>(readings)"]
    for view in range(views):
        for place, stage in enumerate(stages):
            shapes = {"row": (3,), "number": (), "matrix": (3, 3)}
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


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_gives_the_same_results(seed):
    random = np.random.default_rng(seed)
    views = int(random.integers(2, 5))
    graph = parallel_views([STAGES[i] for i in random.integers(len(STAGES), size=6)], views, random)
    shapes = {"readings": (1, 3 * views), "trust": (views, 1), "shared": (1, 3)}
    feed = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    plain, short = (open_graph(each, 1).run(None, feed) for each in (graph, shortened(graph)))
    for wanted, found in zip(plain, short, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-4, strict=True)


def test_more_views_cost_no_more_nodes():
    stages, random = [STAGES[index] for index in (0, 2, 7, 8, 11)], np.random.default_rng(0)
    two, eight = (onnx.load_from_string(shortened(parallel_views(stages, views, random))) for views in (2, 8))
    assert len(eight.graph.node) == len(two.graph.node)


def test_a_graph_whose_shapes_depend_on_values_is_left_alone():
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[3] x) => (int64[1, n] y) { y = NonZero(x) }'
    graph = onnx.parser.parse_model(text).SerializeToString()
    assert shortened(graph) == graph
