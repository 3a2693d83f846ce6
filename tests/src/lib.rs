//! What the simulation and the end-to-end tests share.

pub mod api;
pub mod beacon;
pub mod bitcoind;
pub mod chain_reader;
pub mod data;
pub mod dynamo;
pub mod lambda;
pub mod node;
pub mod npm;
pub mod plan;
pub mod pool_rules;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod recorder;
pub mod relay;
mod server;
pub mod stack;
