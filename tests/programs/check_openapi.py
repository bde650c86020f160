"""Reads an OpenAPI document and real calls from standard input, and fails if either breaks the other's rules."""

import json
import sys

from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

given = json.load(sys.stdin)
document = given["document"]
OpenAPIV31SpecValidator(document).validate()


def faults(value, described):
    schema = {"allOf": [described.get("schema", {})], "components": document["components"]}
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]


def check(call):
    operation = document["paths"][call["path"]][call["method"]]
    response = operation["responses"].get(str(call["status"]))
    if response is None:
        return ["this status is not described"]
    if call["mediaType"] not in response["content"]:
        return [f"{call['mediaType']} is not described"]
    found = faults(call["reply"], response["content"][call["mediaType"]])
    if call["status"] == 200:
        names = [parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query"]
        found += [f"the parameter {name} is not described" for name in call["query"] if name not in names]
        if call["body"] is not None:
            found += faults(call["body"], operation["requestBody"]["content"]["application/json"])
    return found


if found := [f"{c['method']} {c['path']} {c['status']}: {fault}" for c in given["calls"] for fault in check(c)]:
    sys.exit("\n".join(found))
