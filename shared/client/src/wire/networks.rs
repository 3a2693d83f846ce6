use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Cost, JobStatus};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Networks {
    pub networks: Vec<Network>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Network {
    pub name: String,
    pub chain_id: u64,
    pub lanes: Vec<Lane>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lane {
    /// The address that signs, and the one to fund.
    pub sender: String,
    /// In wei or satoshis, as a decimal number; null if no node answers.
    pub balance: Option<String>,
}

/// What the console shows. It covers all tenants' jobs, and names none.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub networks: Vec<NetworkOverview>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NetworkOverview {
    pub name: String,
    pub chain_id: u64,
    /// `ethereum` or `bitcoin`.
    pub kind: String,
    /// A transaction's hash after this is its page on a block explorer.
    pub explorer_url: Option<String>,
    pub lanes: Vec<LaneOverview>,
    /// The last 200, newest first.
    pub batches: Vec<BatchOverview>,
}

/// Amounts are in wei or satoshis, as decimal numbers.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LaneOverview {
    pub sender: String,
    /// Null if no node answers.
    pub balance: Option<String>,
    /// Why it holds jobs back, as a job's `reason`.
    pub reason: Option<String>,
    /// The jobs that no batch has claimed.
    pub waiting: usize,
    /// Whether counting stopped short.
    pub more_are_waiting: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest_waiting_at: Option<Timestamp>,
    /// In this UTC day.
    pub spent_today: String,
    /// The most that its unfinished transactions can cost.
    pub reserved: String,
    pub daily_budget: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BatchOverview {
    #[schema(value_type = String, format = DateTime)]
    pub opened_at: Timestamp,
    pub jobs: usize,
    pub status: JobStatus,
    /// Of its first part.
    pub tx_hash: Option<String>,
    pub block_number: Option<u64>,
    /// Once CONFIRMED.
    pub cost: Option<Cost>,
    /// At one transaction a job, uncompressed.
    pub gas_unbatched: u64,
}
