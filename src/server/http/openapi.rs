//! The OpenAPI document, made from the node's operations and its kinds of definition.

use axum::{
    Json,
    extract::{OriginalUri, State},
    http::StatusCode,
};
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::{
    catalog::DefinitionType,
    config::{TokenRole, schema},
    extension::openapi::Operation,
    runtime::Node,
};

const SCHEMAS: &str = "/components/schemas";

/// Every operation that a node serves.
#[derive(Default)]
pub(super) struct Operations(pub(super) Vec<Operation>);

pub(super) async fn document(State(node): State<Node>, OriginalUri(uri): OriginalUri) -> Json<Value> {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = SCHEMAS.into());
    let mut replies = settings.clone().for_serialize().into_generator();
    let mut requests = settings.with(|settings| settings.inline_subschemas = true).into_generator();
    let mut paths = json!({});
    for operation in &node.state::<Operations>().unwrap_or_default().0 {
        let path = [if operation.is_open { "" } else { "/api" }, &operation.path.replace("{*", "{")].concat();
        let mut described = describe_request(operation, &path, &mut requests);
        described["responses"] = describe_responses(operation, &mut replies);
        operation.additions.iter().for_each(|keys| merge(&mut described, keys));
        paths[path][operation.method.as_str().to_lowercase()] = described;
    }
    // Only a recursive type is left with a definition among the requests.
    let mut schemas = requests.take_definitions(true);
    schemas.extend(replies.take_definitions(true));
    schemas.extend(definition_schemas(&node));
    let error = json!({ "type": "object", "properties": { "error": { "type": "string" } }, "required": ["error"] });
    schemas.insert("ApiError".to_owned(), error);
    // A service may have nested the node's routes under a prefix.
    let prefix = uri.path().strip_suffix("/api/openapi.json").filter(|prefix| !prefix.is_empty());
    Json(json!({
        "openapi": "3.1.0",
        "info": { "title": "hotseat", "version": node.launch().version },
        "servers": [{ "url": prefix.unwrap_or("/") }],
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    }))
}

pub(super) fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#{SCHEMAS}/{name}") })
}

fn describe_request(operation: &Operation, path: &str, generator: &mut SchemaGenerator) -> Value {
    let signature = &operation.signature;
    let [in_path, query, body] = [signature.path, signature.query, signature.body]
        .map(|make| make.map_or(Value::Null, |make| make(generator).to_value()));
    let names = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let path_parameters = names.enumerate().map(|(place, name)| {
        // `Path` takes a tuple, a struct or a single value.
        let schema = in_path["prefixItems"].get(place).or(in_path["properties"].get(name)).unwrap_or(&in_path);
        parameter(name, "path", true, if schema.is_null() { json!({ "type": "string" }) } else { schema.clone() })
    });
    let is_required = |name: &str| query["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name));
    let query_parameters =
        schema::properties(&query).map(|(name, schema)| parameter(name, "query", is_required(name), schema.clone()));
    let mut described = json!({ "parameters": Vec::from_iter(path_parameters.chain(query_parameters)) });
    if !body.is_null() {
        let content = json!({ "application/json": { "schema": body } });
        described["requestBody"] = json!({ "required": !signature.is_body_optional, "content": content });
    }
    if operation.is_open {
        described["security"] = json!([]);
    }
    described
}

fn parameter(name: &str, place: &str, is_required: bool, mut schema: Value) -> Value {
    let mut parameter = json!({ "name": name, "in": place, "required": is_required });
    if let Some(description) = schema.as_object_mut().and_then(|keys| keys.shift_remove("description")) {
        parameter["description"] = description;
    }
    parameter["schema"] = without_null(schema);
    parameter
}

/// An `Option`'s schema allows null, which a URL cannot hold.
fn without_null(mut schema: Value) -> Value {
    let Some(keys) = schema.as_object_mut() else { return schema };
    keys.retain(|_, value| !value.is_null());
    for key in ["type", "enum", "anyOf"] {
        if let Some(Value::Array(choices)) = keys.get_mut(key) {
            choices.retain(|one| !(one.is_null() || one["type"] == "null" || (key == "type" && one == "null")));
        }
    }
    if let Some([only]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    schema
}

fn describe_responses(operation: &Operation, generator: &mut SchemaGenerator) -> Value {
    let mut responses = json!({ "200": { "description": "Success." } });
    let mut error = json!({ "application/json": { "schema": reference("ApiError") } });
    if let Some((media_type, make)) = operation.signature.reply {
        responses["200"]["content"] = json!({ media_type: { "schema": make(generator) } });
        if operation.is_open && media_type == "text/plain" {
            error = responses["200"]["content"].clone();
        }
    }
    let own = operation.refusals.iter().map(|(status, cause)| (*status, cause.as_str()));
    for (status, cause) in usual_refusals(operation).into_iter().chain(own) {
        responses[status.as_str()] = json!({ "description": cause, "content": error });
    }
    if !operation.is_open && !operation.method.is_safe() && operation.role > TokenRole::ReadOnly {
        let cause = format!("The token's role is less than `{}`.", operation.role);
        responses["403"] = json!({ "description": cause, "content": error });
    }
    if !operation.is_open {
        responses["default"] = json!({ "description": "Another error.", "content": error });
    }
    responses
}

/// What any route below `/api` may answer, given what it takes.
fn usual_refusals<'a>(operation: &Operation) -> Vec<(StatusCode, &'a str)> {
    let (has_name, has_body) = (operation.path.contains('{'), operation.signature.body.is_some());
    let has_input = has_name || has_body || operation.signature.query.is_some();
    let refusals = [
        (has_input, StatusCode::BAD_REQUEST, "A parameter or the body is malformed."),
        (true, StatusCode::UNAUTHORIZED, "The token is missing or wrong."),
        (has_input, StatusCode::NOT_FOUND, "Nothing has that name."),
        (!operation.method.is_safe(), StatusCode::CONFLICT, "The present state does not allow this."),
        (has_body, StatusCode::PAYLOAD_TOO_LARGE, "The body is too large."),
        (has_input, StatusCode::UNPROCESSABLE_ENTITY, "A name, a value or a definition is not valid."),
        (true, StatusCode::SERVICE_UNAVAILABLE, "The node is starting, busy, or cut off from the store."),
    ];
    let applying = refusals.into_iter().filter(|(applies, ..)| *applies && !operation.is_open);
    applying.map(|(_, status, cause)| (status, cause)).collect()
}

/// A schema for each kind and group, named after its table; `Task`, for any group; and `Definitions`, for a whole file.
fn definition_schemas(node: &Node) -> Map<String, Value> {
    let table = || json!({ "type": "object", "properties": {}, "additionalProperties": false });
    let (mut schemas, mut file, mut groups, mut tasks) = (Map::new(), table(), table(), Vec::new());
    for kind in node.catalog().definition_types().iter() {
        schemas.insert(kind.table.clone(), definition_schema(kind));
        let by_name = json!({ "type": "object", "additionalProperties": reference(&kind.table) });
        match kind.group() {
            Some(group) => {
                groups["properties"][group] = by_name;
                tasks.push(reference(&kind.table));
            }
            None => file["properties"][&kind.table] = by_name,
        }
    }
    file["properties"]["tasks"] = groups;
    schemas.extend([("Task".to_owned(), json!({ "anyOf": tasks })), ("Definitions".to_owned(), file)]);
    schemas
}

fn definition_schema(kind: &DefinitionType) -> Value {
    let mut schema = kind.schema.clone();
    // Side by side, a worker type that denies unknown keys would deny the framework's.
    if let (Some(_), Some([own, placement])) = (kind.group(), kind.schema["allOf"].as_array().map(Vec::as_slice)) {
        schema = own.clone();
        merge(&mut schema, &json!({ "properties": placement["properties"] }));
    }
    // Code generators name a type after its title, and most of these are `Config`.
    if let Some(keys) = schema.as_object_mut() {
        keys.retain(|key, _| key != "$schema" && key != "title");
    }
    // A recursive type refers to itself from its own root, which is no longer the document's.
    let moved = schema.to_string().replace(r##""$ref":"#"##, &format!(r##""$ref":"#{SCHEMAS}/{}"##, kind.table));
    serde_json::from_str(&moved).unwrap_or(schema)
}

fn merge(target: &mut Value, addition: &Value) {
    match (target, addition) {
        (Value::Object(target), Value::Object(keys)) => {
            keys.iter().for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(target), Value::Array(items)) => target.extend_from_slice(items),
        (target, other) => *target = other.clone(),
    }
}
