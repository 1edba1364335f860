"""The JSON Schema of every document, made from their types. The package ships a copy."""

from __future__ import annotations

import importlib
import json
import pkgutil
from typing import Any

import msgspec

from dtprobe import documents
from dtprobe.core.devices import Device
from dtprobe.documents.base import SCHEMA_VERSION, Document


def document_types() -> list[type[Document]]:
    """Return every type of document that a module of `documents/` defines, sorted by kind."""
    found = {}
    for module in pkgutil.iter_modules(documents.__path__, f"{documents.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if type(value) is type and issubclass(value, Document) and value.kind:
                found[value.kind] = value
    return [found[kind] for kind in sorted(found)]


def schema() -> dict[str, Any]:
    types = document_types()
    _, parts = msgspec.json.schema_components([*types, Device])
    # `show` prints a device and its details as one object.
    device, described = parts.pop("Device"), parts["DescribedDevice"]
    del device["properties"]["details"]
    described["properties"] |= parts["Details"]["properties"] | device["properties"]
    described["required"] += device["required"]
    for document in types:
        parts[document.kind] = part = parts.pop(document.__name__)
        part["required"] = ["kind", "schema_version", *part["required"]]
    # A document that is part of another is referred to by its new name.
    text = json.dumps(parts)
    for document in types:
        text = text.replace(f'"#/$defs/{document.__name__}"', f'"#/$defs/{document.kind}"')
    kinds = [document.kind for document in types]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"dtprobe documents, schema_version {SCHEMA_VERSION}",
        "description": "Validates a document by its kind. Readers ignore unknown keys.",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": kinds}},
        "allOf": [
            {"if": {"properties": {"kind": {"const": kind}}}, "then": {"$ref": f"#/$defs/{kind}"}}
            for kind in kinds
        ],
        "$defs": json.loads(text),
    }
