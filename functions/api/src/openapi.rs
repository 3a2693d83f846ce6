use l1w_client::wire::Problem;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use crate::rest;

#[derive(OpenApi)]
#[openapi(
    info(title = "L1 Writer", description = "Puts bytes on a blockchain exactly once."),
    paths(
        rest::health,
        rest::networks,
        rest::submit::create,
        rest::submit::bulk,
        rest::submit::quote,
        rest::jobs::read,
        rest::jobs::find,
        rest::jobs::status,
        rest::jobs::receipt,
        rest::jobs::timeline,
        rest::blobs::read,
        rest::overview::read,
        rest::jobs::cancel,
        rest::datasets::change,
        rest::datasets::draft,
        rest::datasets::state,
        rest::datasets::index,
        rest::datasets::page,
        rest::datasets::changes,
        rest::debezium::take,
        rest::debezium::log_in,
    ),
    components(schemas(Problem)),
    security(("api_key" = []))
)]
struct Api;

pub fn document() -> openapi::OpenApi {
    let mut document = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("api_key", bearer);

    let problem = ResponseBuilder::new()
        .description("What is wrong, and how to fix it. Repeat the request after a 429 or 503.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.tags = None;
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    document
}
