//! The OpenAPI document, made from the operations themselves.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::operations;
use crate::call::{Answer, Call, Problem, ok};

pub(super) fn document(_: &Call) -> Answer {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let (problem, mut paths) = (generator.subschema_for::<Problem>(), json!({}));
    for operation in operations() {
        let in_path = operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<Value> = in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}})).collect();
        for schema in operation.query.iter().map(|describe| describe(&mut generator).to_value()) {
            let is_required =
                |name: &String| schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
            let own = schema["properties"].as_object().into_iter().flatten();
            parameters.extend(
                own.map(
                    |(name, own)| json!({"name": name, "in": "query", "required": is_required(name), "schema": own}),
                ),
            );
        }
        let answer = match operation.summary {
            summary if summary.starts_with("Start") => {
                "The job: with 202 if this request started it, and with 200 if the same request had already."
            }
            _ if parameters.iter().any(|parameter| parameter["name"] == "cursor") => {
                "An object with `items`, and with `next`, the cursor of the next page or null."
            }
            _ => "Done.",
        };
        let mut described = json!({
            "operationId": format!("{}{}", operation.method.as_str().to_lowercase(), operation.path.trim_start_matches("/api/v1").replace(['{', '}'], "").replace(['/', '-', '.'], "_")),
            "summary": operation.summary,
            "description": operation.role.map_or("Anybody may.".to_owned(), |role| format!("It needs the role {}.", role.name())),
            "security": Vec::from_iter(operation.role.map(|_| json!({"token": []}))),
            "parameters": parameters,
            "responses": {"2XX": {"description": answer}, "default": {"description": "An error.", "content": {"application/problem+json": {"schema": problem}}}},
        });
        if let Some(describe) = operation.body {
            described["requestBody"] = json!({"content": {"application/json": {"schema": describe(&mut generator)}}});
        }
        paths[operation.path][operation.method.as_str().to_lowercase()] = described;
    }
    ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "rowsweep", "version": env!("CARGO_PKG_VERSION"), "description": "`GET /api/v1/events` is a stream of server-sent events, which says `changed` whenever something has."},
        "paths": paths,
        "components": {"schemas": generator.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }))
}
