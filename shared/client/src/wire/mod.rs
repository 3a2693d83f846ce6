//! The documents of the REST API. Their comments become its OpenAPI descriptions.

mod datasets;
mod jobs;
mod networks;
pub mod strict;

pub use datasets::*;
pub use jobs::*;
pub use networks::*;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// What is wrong, and how to fix it.
    pub detail: String,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}
