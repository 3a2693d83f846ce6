//! What is stored of a lane and its batches. `docs/storage.md` describes the format.

mod batch;
mod context;
mod ids;
mod lane;
mod nonces;
mod part;
mod record;
mod sizing;
mod spending;
mod utxos;

pub use batch::{Anchors, Batch, Excluded, Moments, Phase, Sealed, Summary};
pub use context::{CompressionContext, ContextBatch, ContextCandidate};
pub use ids::{BatchId, LaneId, Millis, age};
pub use lane::Lane;
pub use nonces::{ForeignSearch, NonceState, Witnesses};
pub use part::{
    Attempt, BlobOffer, Blobs, Carries, Content, Envelope, Fees, Frame, NonceSearch, Part,
    Progress, SendState, Signature, Tracking,
};
pub use record::{Account, Halt, IndexCheck, LaneRecord, Role};
pub use sizing::Sizing;
pub use spending::Spending;
pub use utxos::{CHANGE_DUST, Coin, CoinLock, CommitTx, FinalSpend, Funding, MAX_INPUTS, UtxoSet};
