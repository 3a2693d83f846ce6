//! The sender's decisions, as tables of named scenarios. No test here waits for anything.

mod applying;
mod deciding;
mod scene;
mod upgrading;
