"""Rewrite a call of an aten operation as a plain one that runs in float64 on the CPU.

Most operations are their own plain form. The fused kernels of GPUs are not: the CPU has no cuDNN,
MIOpen or flash attention. The record of each of those says how to rewrite it.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .definitions import PlainCall, on_arrays, promoting
from .records import is_elementwise, is_foreach, operation_name, record_of


def plain_call(operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> PlainCall:
    """Return the plain form of `operation(*args, **kwargs)`, whose outputs are `result`.

    For an in-place operation, `result` is the arguments that it writes.
    """
    name = operation_name(operation)
    if operation.namespace != "aten":
        # A custom operation named `softmax` must not get the record of aten's.
        name = f"{operation.namespace}::{name}"
    record = record_of(name)
    if record.plain and not is_foreach(operation):
        plain: PlainCall = record.plain(named_arguments(operation, args, kwargs), result)
        return plain._replace(name=plain.name or name)
    buffers = {each.name for each in operation._schema.arguments if each.is_out}
    function = operation.overloadpacket if buffers else _returning_its_outputs(operation)
    options = {key: value for key, value in kwargs.items() if key not in buffers}
    if record.definition and record.defines_aten and not is_foreach(operation):
        definition = record.definition
        if is_elementwise(operation, record) and not record.casts:
            definition = promoting(definition, args, result)
        function = on_arrays(definition)
    terms = record.running_terms and record.running_terms(named_arguments(operation, args, kwargs))
    return PlainCall(name, function, args, options, result, terms or 0)


def named_arguments(operation: Any, args: Any, kwargs: dict[str, Any]) -> SimpleNamespace:
    """Give every argument of a call its name from the schema, and fill in the defaults."""
    schema = operation._schema.arguments
    defaults = {each.name: each.default_value for each in schema}
    given = dict(zip(defaults, args))
    return SimpleNamespace(**{**defaults, **given, **kwargs})


def _returning_its_outputs(operation: Any) -> Any:
    schema = operation._schema
    if schema.returns:
        return operation
    aliases = [each.alias_info for each in schema.arguments]
    written = [at for at, alias in enumerate(aliases) if alias and alias.is_write]

    def run(*args: Any, **kwargs: Any) -> list[Any]:
        operation(*args, **kwargs)
        return [args[at] for at in written]

    return run
