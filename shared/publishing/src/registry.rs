use async_trait::async_trait;
use l1w_chain::Address;
use l1w_dataset::{Head, Name};
use l1w_records::Result;
use l1w_sender::Content;

/// What the finalized chain holds of the datasets' registry.
pub enum Registered {
    /// The chain lacks the contract that deploys it.
    Unsupported,
    /// This call deploys it.
    Undeployed(Content),
    Head(Option<Head>),
}

/// The contract that holds each dataset's head.
#[async_trait]
pub trait Registry: Send + Sync {
    async fn read(&self, publisher: &Address, name: &Name) -> Result<Registered>;

    /// Whether any node shows a head in its latest block, final or not.
    async fn has_latest_head(&self, publisher: &Address, name: &Name) -> Result<bool>;

    fn write(&self, name: &Name, head: Head) -> Content;
}
