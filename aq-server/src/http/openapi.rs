//! The OpenAPI document, made from the table of routes.

use axum::http::StatusCode;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::error::Problem;
use super::route::{Need, Route, Routes};

/// One route's description, while it is being written.
pub(super) struct Operation<'a> {
    requests: &'a mut SchemaGenerator,
    responses: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    json: Value,
}

impl Operation<'_> {
    pub(super) fn takes_query<T: JsonSchema>(&mut self) {
        let object = T::json_schema(self.requests).to_value();
        for (name, schema) in object["properties"].as_object().into_iter().flatten() {
            let mut required = object["required"].as_array().into_iter().flatten();
            self.parameters.push(json!({
                "name": name,
                "in": "query",
                "required": required.any(|required| required == name),
                "description": schema["description"].as_str().unwrap_or_default(),
                "schema": without_null(schema.clone()),
            }));
        }
    }

    pub(super) fn takes_header(&mut self, name: &str, description: &str) {
        let schema = json!({"type": "string"});
        self.parameters.push(
            json!({"name": name, "in": "header", "description": description, "schema": schema}),
        );
    }

    pub(super) fn takes_json<T: JsonSchema>(&mut self) {
        let content = json!({"application/json": {"schema": self.requests.subschema_for::<T>()}});
        self.takes_content(content, true);
    }

    pub(super) fn takes_content(&mut self, content: Value, is_required: bool) {
        self.json["requestBody"] = json!({"required": is_required, "content": content});
    }

    pub(super) fn gives_json<T: JsonSchema>(&mut self) {
        self.json["responses"]["200"] = json_answer::<T>(self.responses, "Done");
    }

    pub(super) fn gives_text(&mut self) {
        let content = json!({"text/plain": {"schema": {"type": "string"}}});
        self.json["responses"]["200"] = json!({"description": "Done", "content": content});
    }

    pub(super) fn gives_nothing(&mut self, status: StatusCode) {
        self.json["responses"][status.as_str()] = json!({"description": "Done"});
    }
}

fn json_answer<T: JsonSchema>(schemas: &mut SchemaGenerator, description: &str) -> Value {
    let content = json!({"application/json": {"schema": schemas.subschema_for::<T>()}});
    json!({"description": description, "content": content})
}

/// A query parameter is left out rather than null.
fn without_null(mut schema: Value) -> Value {
    if let Some(first) = schema.pointer("/type/0") {
        schema["type"] = first.clone();
    }
    if let Some(choices) = schema.get_mut("enum").and_then(Value::as_array_mut) {
        choices.retain(|choice| !choice.is_null());
    }
    schema.pointer("/anyOf/0").cloned().unwrap_or(schema)
}

pub(super) fn document(routes: &Routes) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
    });
    let mut requests = settings.clone().for_deserialize().into_generator();
    let mut responses = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in &routes.0 {
        let method = route.method.as_str().to_ascii_lowercase();
        paths[route.path][method] = describe(route, &mut requests, &mut responses);
    }
    let mut schemas = requests.take_definitions(true);
    schemas.extend(responses.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "AQ",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Durations are in seconds, and times are RFC 3339. \
                `x-needs` names the privilege that an operation needs.",
        },
        "servers": [{"url": "."}],
        "security": [{"basic": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}},
        },
    })
}

fn describe(
    route: &Route,
    requests: &mut SchemaGenerator,
    responses: &mut SchemaGenerator,
) -> Value {
    let needs = match route.need {
        Need::Nothing => "nothing",
        Need::Login => "login",
        Need::AnyOnQueue => "any",
        Need::Enqueue => "enqueue",
        Need::Dequeue | Need::Subscriber => "dequeue",
        Need::Manage => "manage",
    };
    let json = json!({
        "operationId": route.name,
        "summary": route.summary,
        "x-needs": needs,
        "responses": {"default": json_answer::<Problem>(responses, "Refused or failed")},
    });
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let schema = json!({"type": "string", "pattern": "^[A-Za-z0-9_.$-]{1,128}$"});
    let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": schema});
    let parameters = names.map(parameter).collect();
    let mut operation = Operation { requests, responses, parameters, json };
    (route.describe)(&mut operation);
    if route.need == Need::Nothing {
        operation.json["security"] = json!([]);
    }
    operation.json["parameters"] = operation.parameters.into();
    operation.json
}
