"""From a module to a description, by way of torch.export."""

import operator
import re
import warnings
from typing import Any

import torch
from torch import fx, nn

from . import operations
from .folder import MODEL_TYPE, Description, Tensors
from .graph import Call, ExportError, Graph, Padded, Stored, Value


def _place_of(node: fx.Node) -> str:
    """Such as: in "down.0" (Conv2d), called at unet.py:12."""
    path, kind = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
    place = f'in "{path}"' if path else "in the module's forward"
    place += f" ({kind.rpartition('.')[2]})" if kind else ""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return f"{place}, called at {own[-1][0]}:{own[-1][1]}" if own else place


def _call_of(node: fx.Node, known: dict[fx.Node, Any], dtype: torch.dtype) -> Call:
    schema = getattr(node.target, "_schema", None)
    name = schema.name.rpartition("::")[2] if schema else node.name
    args = fx.node.map_arg(node.args, known.__getitem__)
    kwargs = fx.node.map_arg(node.kwargs, known.__getitem__)
    arguments = {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(schema.arguments if schema else [])
    }
    result = node.meta.get("val")
    shape = tuple(getattr(result, "shape", ()))
    # An operation in place is traced as if it gave a new value.
    call = Call(name.removesuffix("_"), arguments, shape, _place_of(node))
    if name == "to" and getattr(result, "dtype", dtype) != dtype:
        raise call.refusal("a network has one type throughout, which its config sets")
    return call


def _export(module: nn.Module, example: torch.Tensor) -> Any:
    # Batch norm would first show as a counter that is raised.
    for path, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            raise ExportError(
                f'cannot export "{path}" ({type(part).__name__}): '
                + operations.BATCH_NORM_ADVICE
            )
    try:
        return torch.export.export(module, (example.clone(),), strict=False)
    except Exception as error:
        raise ExportError(
            "torch.export cannot trace the module, whose operations must not depend on the "
            f"input's values: {str(error).strip().splitlines()[0]}"
        ) from error


def _placeholders(
    module: nn.Module, program: Any, example: torch.Tensor
) -> dict[str, Value | Stored]:
    """What the graph starts from. A tensor with several names goes by its first."""
    first_names = {id(tensor): name for name, tensor in module.named_parameters()}
    parameters = dict(module.named_parameters(remove_duplicate=False))
    found: dict[str, Value | Stored] = {}
    for spec in program.graph_signature.input_specs:
        if spec.target is None:
            found[spec.arg.name] = Value("input", tuple(example.shape))
        elif spec.target in parameters:
            tensor = parameters[spec.target]
            found[spec.arg.name] = Stored(first_names[id(tensor)], tensor, True)
        else:
            found[spec.arg.name] = Stored(spec.target, torch.empty(0), False)
    return found


def _needed_for(output: fx.Node) -> set[fx.Node]:
    needed, waiting = {output}, [output]
    while waiting:
        sources = set(waiting.pop().all_input_nodes) - needed
        needed |= sources
        waiting += sources
    return needed


def _aliased_by(node: fx.Node, *, written: bool) -> list[fx.Node]:
    """The arguments whose memory a node's result shares, or those that it writes to."""
    arguments = getattr(getattr(node.target, "_schema", None), "arguments", [])
    given = dict(zip((argument.name for argument in arguments), node.args))
    given |= node.kwargs
    found = [
        given.get(argument.name)
        for argument in arguments
        if argument.alias_info and (argument.alias_info.is_write or not written)
    ]
    if node.target is operator.getitem and not written:
        found = [node.args[0]]
    return [source for source in found if isinstance(source, fx.Node)]


def _check_skipped(node: fx.Node, needed: set[fx.Node]) -> None:
    """A write through a view leads to no output in the trace, and yet changes it."""
    changed = _aliased_by(node, written=True)
    while changed:
        source = changed.pop()
        if source in needed:
            raise ExportError(
                f"cannot export {node.name} {_place_of(node)}: it changes a value in "
                "place, through a slice or a view; assign whole values, and apply a "
                "boundary condition in the solver"
            )
        changed += _aliased_by(source, written=False)


def _warn_of_parameters(module: nn.Module, graph: Graph) -> None:
    named = dict(module.named_parameters())
    if unused := [name for name in named if name not in graph.used]:
        warnings.warn(f"the output does not use {', '.join(unused)}; they are left out")
    if frozen := sorted(name for name in graph.used if not named[name].requires_grad):
        warnings.warn(
            f"{', '.join(frozen)} will be trained like any other, unless the program "
            "calls sherd_set_trainable"
        )


def trace(module: nn.Module, example: torch.Tensor) -> tuple[Description, Tensors]:
    """The module returns one tensor. The tensors are its own, not copies."""
    program = _export(module, example)
    placeholders = _placeholders(module, program, example)
    graph = Graph({name.rpartition(".")[0] for name, _ in module.named_parameters()})
    *nodes, last = program.graph.nodes
    output = last.args[0][-1]
    needed = _needed_for(output)
    known: dict[fx.Node, Any] = {}
    for node in nodes:
        if node not in needed:
            _check_skipped(node, needed)
        if node.op == "placeholder":
            known[node] = placeholders[node.name]
        elif node in needed:
            known[node] = operations.convert(
                graph, _call_of(node, known, example.dtype)
            )
    if isinstance(known[output], Padded):
        raise ExportError(f"only a convolution may follow pad {_place_of(output)}")
    if not graph.layers:
        raise ExportError("the module does nothing to its input")

    _warn_of_parameters(module, graph)
    entry = {"channels": example.shape[1], "dimensions": example.dim() - 2}
    description = {"model_type": MODEL_TYPE, "input": entry, "layers": graph.layers}
    return description, graph.tensors
