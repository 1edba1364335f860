"""The JSON Schema of every document, made from their types. `schemas/` ships a copy."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from dtprobe.core.devices import Device
from dtprobe.documents.base import SCHEMA_VERSION, Document, Unexpected
from dtprobe.documents.blaslt import Blaslt
from dtprobe.documents.description import Description
from dtprobe.documents.matmul import Matmul
from dtprobe.documents.policy import Policy
from dtprobe.documents.report import Report
from dtprobe.documents.snapshot import Fleet, Snapshot
from dtprobe.documents.trial import Trial

DOCUMENTS: tuple[type[Document], ...] = (
    Snapshot,
    Fleet,
    Description,
    Policy,
    Report,
    Matmul,
    Trial,
    Blaslt,
    Unexpected,
)


def schema() -> dict[str, Any]:
    _, parts = msgspec.json.schema_components([*DOCUMENTS, Device])
    # `show` prints a device and its details as one object.
    device, described = parts.pop("Device"), parts["DescribedDevice"]
    del device["properties"]["details"]
    described["properties"] |= parts["Details"]["properties"] | device["properties"]
    described["required"] += device["required"]
    for document in DOCUMENTS:
        parts[document.kind] = part = parts.pop(document.__name__)
        part["required"] = ["kind", "schema_version", *part["required"]]
    text = json.dumps(parts).replace('"#/$defs/Snapshot"', '"#/$defs/snapshot"')
    kinds = [document.kind for document in DOCUMENTS]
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
