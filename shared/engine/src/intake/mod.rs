//! What callers see: accepting jobs and reading their status.

mod accept;
mod draft;
mod listing;
mod quote;
mod receipt;
mod salt;
mod set_aside;
mod status;

pub use accept::{Accepted, Refusal, Rejection, Submission};
pub use listing::{JobFilter, JobPage};
pub use quote::Quote;
pub use salt::SaltSecret;
pub use set_aside::SetAside;
pub use status::{JobView, Status};
