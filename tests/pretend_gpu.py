"""A stand-in for a CUDA GPU, so that the code for one runs on any machine.

Its tensors live on the CPU, but say that they are on `cuda:0`, and are refused where CUDA would refuse them.
Its graphs replay the very operators that they recorded. It shows nothing of speed, precision or races.
"""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
# These take tensors of both devices, and answer on that of the first.
MIXING = {"copy_", "_foreach_copy_", "view_as", "expand_as", "reshape_as", "tensor_split", "__set__"}
MIXING |= {"_has_compatible_shallow_copy_type", "new_tensor", "__deepcopy__", "module_load"}
WITHOUT_SCALARS = {"cat", "stack", "quantile", "equal"}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "linear", "einsum"}
WAITING = {"aten._local_scalar_dense", "aten.nonzero", "aten.masked_select", "aten._unique2", "aten.bincount"}


def tensors_in(values):
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, Tensor) else []


def memory_of(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def on_gpu(tensor):
    return getattr(memory_of(tensor), "pretends", False)


class Device(TorchFunctionMode):
    capturing = False

    def __torch_function__(self, function, types, given=(), named=None):
        name, named = getattr(function, "__name__", ""), dict(named or {})
        tensors = tensors_in((*given, *named.values()))
        if torch.compiler.is_compiling() or name == "_parse_to":
            return function(*given, **named)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, *given, **named)
        if named.get("device") is not None and torch.device(named["device"]).type == "cuda":
            self._refuse(named.get("generator") is not None, f"{name} got a CPU generator for the GPU")
            self._refuse(self.capturing and "tensor" in name, f"{name} copies from the CPU in a capture")
            return self._marked(function(*given, **named | {"device": CPU}), tensors, copy=True)
        if not any(map(on_gpu, tensors)) or named.get("device") is not None or name == "tensor":
            return function(*given, **named)
        if name == "__get__" and (what := getattr(function.__self__, "__name__", "")) in (
            "device",
            "is_cuda",
            "is_cpu",
        ):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[what]
        self._check(name, given, named, tensors)
        result = function(*given, **named)
        answers_on_cpu = not on_gpu(tensors[0]) and (name in MIXING or name == "__getitem__")
        return result if answers_on_cpu else self._marked(result, tensors)

    def _check(self, name, given, named, tensors):
        self._refuse(name in ("numpy", "__array__"), "numpy can't take a tensor on the GPU")
        self._refuse(named.get("generator") is not None, f"{name} got a CPU generator for the GPU")
        self._refuse(
            name in PRODUCTS and not tensors[0].is_floating_point(), "CUDA has no product of integers"
        )
        self._refuse(self.capturing and name == "new_tensor", f"{name} copies from the CPU in a capture")
        if name in MIXING:
            return
        if name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
            parts = given[1] if isinstance(given[1], tuple) else (given[1],)
            index = [x for x in parts if isinstance(x, list) or getattr(x, "ndim", 0)]
            mixed = [x for x in index if not (isinstance(x, Tensor) and on_gpu(x))]
            self._refuse(self.capturing and mixed, f"{name} copies its index from the CPU in a capture")
            self._refuse(not on_gpu(given[0]) and len(mixed) < len(index), "a GPU index into a CPU tensor")
            tensors = tensors_in([given[0], given[2:]]) if index else []
        if any(map(on_gpu, tensors)):
            written = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
            strays = [x for x in tensors if not on_gpu(x) and (x.ndim or name in WITHOUT_SCALARS)]
            self._refuse(strays or (written and not on_gpu(tensors[0])), f"{name} got both devices' tensors")

    def _moved(self, name, tensor, *given, **named):
        device, dtype = {"cpu": CPU, "cuda": GPU}.get(name), named.get("dtype")
        for value in (*given, named.get("device")):
            if isinstance(value, Tensor):
                device, dtype = GPU if on_gpu(value) else CPU, value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | torch.device):
                device = torch.device(value)
        wanted = on_gpu(tensor) if device is None else device.type == "cuda"
        moves, layout = wanted != on_gpu(tensor), named.get("memory_format", torch.preserve_format)
        self._refuse(self.capturing and moves, "a tensor changes its device in a capture")
        result = tensor.to(
            dtype or tensor.dtype, copy=moves or named.get("copy", False), memory_format=layout
        )
        return self._marked(result, []) if wanted else result

    @staticmethod
    def _marked(result, inputs, copy=False):
        """Put the result on the GPU, unless it shares memory with one of the CPU's `inputs`."""
        theirs = {id(memory_of(x)) for x in inputs if not on_gpu(x)}
        if copy and isinstance(result, Tensor):
            result = result.detach().clone().requires_grad_(result.requires_grad)
        for tensor in tensors_in(result):
            if id(memory_of(tensor)) not in theirs:
                memory_of(tensor).pretends = True
        return result

    @staticmethod
    def _refuse(condition, reason):
        if condition:
            raise RuntimeError(f"On a GPU this fails: {reason}.")


class Graph(TorchDispatchMode):
    """Recording runs the operators, which CUDA doesn't. So that stands for the first replay."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operator, types, given=(), named=None):
        if str(operator.overloadpacket) in WAITING and on_gpu(given[0]):
            raise RuntimeError(f"{operator} waits for the GPU, which a capture forbids.")
        assert operator.namespace != "c10d", "ranks exchange tensors inside a graph"
        result = operator(*given, **named or {})
        if operator.namespace == "aten" and torch.Tag.inplace_view not in operator.tags:
            # A graph holds addresses and shapes, whatever becomes of the tensors.
            given, named, outputs = tree_map_only(Tensor, Tensor.detach, (given, named or {}, result))
            self.calls.append((partial(operator, *given, **named), tensors_in(outputs)))
        return result

    def reset(self):
        self.calls = None

    def replay(self):
        self.replays += 1
        with torch.inference_mode(), torch._C.DisableTorchFunction():
            for call, outputs in self.calls if self.replays > 1 else ():
                for output, new in zip(outputs, tensors_in(call()), strict=True):
                    if new.data_ptr() != output.data_ptr():
                        output.copy_(new)


class Cuda:
    """`torch.cuda`, with these parts replaced for the project's code. Libraries still see the real ones."""

    def __init__(self, **parts):
        self.parts, self.real = parts, torch.cuda

    def __getattr__(self, name):
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith(("fusion_engine", "benchmarks"))
        return self.parts[name] if is_ours and name in self.parts else getattr(self.real, name)


@contextmanager
def pretend_gpu():
    """In the block, torch has one GPU. It gives the list of the graphs that are captured."""
    device, graphs = Device(), []

    @contextmanager
    def capture(graph, **_):
        graphs.append(graph)
        with patch.object(device, "capturing", True), graph:
            yield

    def unseen(function):
        """torch's own code asks its C++ side for the device, which would give the pretence away."""

        @wraps(function)
        def call(*given, **named):
            with torch._C.DisableTorchFunction():
                return function(*given, **named)

        return call

    cuda = Cuda(
        is_available=lambda: True,
        device_count=lambda: 1,
        get_device_properties=lambda _: SimpleNamespace(major=7),
        device=nullcontext,
        default_generators=[torch.Generator()],
        Stream=lambda _: torch.cpu.Stream(),
        stream=nullcontext,
        current_stream=torch.cpu.current_stream,
        synchronize=lambda *_: None,
        CUDAGraph=Graph,
        graph=capture,
    )
    fork_rng = torch.random.fork_rng
    with ExitStack() as patches:
        for target, name, value in (
            (torch, "cuda", cuda),
            (torch.random, "fork_rng", lambda devices: fork_rng([])),
            (Tensor, "pin_memory", Tensor.clone),
            (torch.optim.AdamW, "step", unseen(torch.optim.AdamW.step)),
        ):
            patches.enter_context(patch.object(target, name, value))
        with device:
            yield graphs
