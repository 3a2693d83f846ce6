//! The real engine, DynamoDB store and EVM adapter, against a model chain, on a fake clock.

mod audit;
mod bitcoin;
mod blobs;
mod chain;
mod cost;
mod dataset_audit;
mod datasets;
mod dynamo;
mod evidence;
mod intake_faults;
mod node;
mod node_faults;
mod random;
mod recovery;
mod refusals;
mod registry;
mod requests;
mod restore;
mod restored_requests;
mod sending_faults;
mod spending;
mod thrift;
mod world;
