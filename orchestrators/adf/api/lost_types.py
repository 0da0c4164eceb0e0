"""Puts back the `type` that version 10.0.0 of Microsoft's Python client leaves out.

Its models send none for a dataset or a linked service, and their base class's for an activity. The
type is told from the properties that only it has, and what they do not settle is refused.
"""

import re
from collections.abc import Mapping
from typing import Any

from headrace.adf.declarations import declared_type
from headrace.adf.definitions import at
from headrace.adf.expressions.values import to_text
from headrace.adf.masking import activities_in
from headrace.adf.options import InvalidDefinition, Options

type _Signs = Mapping[str, str]
"""The type for each set of properties, which are separated by spaces."""

_ACTIVITIES: Mapping[str, _Signs] = {
    "Execution": {
        "source sink": "Copy",
        "source dataset": "Lookup",
        "dataset fieldList": "GetMetadata",
        "url method": "WebActivity",
        "functionName method": "AzureFunctionActivity",
        "storedProcedureName": "SqlServerStoredProcedure",
        "scripts": "Script",
    },
    "Container": {
        "pipeline": "ExecutePipeline",
        "items activities": "ForEach",
        "items condition": "Filter",
        "expression activities": "Until",
        "expression ifTrueActivities": "IfCondition",
        "expression ifFalseActivities": "IfCondition",
        "on": "Switch",
        "waitTimeInSeconds": "Wait",
        "message errorCode": "Fail",
        "url method": "WebHook",
        "dataset": "Validation",
    },
}
_OF_TEXT = ("columnDelimiter", "rowDelimiter", "quoteChar", "escapeChar")
_DATASETS = {**{f"location {name}": "DelimitedText" for name in _OF_TEXT}, "folderPath": "AzureBlob"}
_STORAGE_STRING = re.compile(r"\b(?:AccountName|BlobEndpoint|UseDevelopmentStorage)=", re.IGNORECASE)


def restore_types(collection: str, properties: dict[str, Any]) -> None:
    if collection == "pipelines":
        for activity in activities_in(properties):
            if isinstance(activity, dict) and (base := to_text(at(activity, "type"))) in ("", *_ACTIVITIES):
                found = _told_by(_ACTIVITIES.get(base, {}), activity) or _sets_variable(activity, properties)
                _settle(activity, found, f"The activity '{to_text(at(activity, 'name'))[:100]}'")
    elif not at(properties, "type"):
        if collection == "datasets":
            _settle(properties, _told_by(_DATASETS, properties), "The dataset")
        else:
            is_storage = _STORAGE_STRING.search(to_text(at(properties, "typeProperties", "connectionString")))
            _settle(properties, "AzureStorage" if is_storage else None, "The linked service")


def _told_by(signs: _Signs, definition: object) -> str | None:
    has = Options(at(definition, "typeProperties")).values.keys()
    return next((name for keys, name in signs.items() if has >= set(keys.split())), None)


def _sets_variable(activity: object, pipeline: object) -> str | None:
    """An array may just as well be appended to."""
    name = at(activity, "typeProperties", "variableName")
    is_set = isinstance(name, str) and declared_type(at(pipeline, "variables", name)) is not list
    return "SetVariable" if is_set else None


def _settle(definition: dict[str, Any], type_name: str | None, what: str) -> None:
    if type_name is None:
        raise InvalidDefinition(
            f"{what} has no 'type' of its own. Version 10.0.0 of azure-mgmt-datafactory leaves it out: "
            'set it once the model is made, as in `dataset.type = "Binary"`.'
        )
    definition["type"] = type_name
