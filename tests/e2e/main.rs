//! Real processes: `l1w dev`, the command line, anvil, Hardhat and reth.

mod adopting;
mod anchors;
mod bad_input;
mod bitcoin_core;
mod chaos;
mod context;
mod datasets;
mod debezium_intake;
mod debezium_on_postgres;
mod dev;
mod dynamodb_intake;
mod events;
mod intent;
mod limits;
mod listing;
mod lists;
mod operating;
mod postgres_intake;
mod publishing;
mod queue;
mod reading;
mod refusals;
mod released;
mod webhooks;
