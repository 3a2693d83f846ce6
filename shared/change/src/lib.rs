//! Turns a database's changes into the events that `docs/capture.md` specifies, and those into jobs.

pub mod debezium;
mod event;
mod mapping;
mod publish;
mod value;

pub use event::{Change, Identity, Image, Operation, Possibility, sequence};
pub use mapping::Mapping;
pub use publish::{Encoded, Published, publish};
pub use value::{Row, Value};
