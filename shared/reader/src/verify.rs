//! Checks a receipt against the chain.

use l1w_chain::{Address, Digest, SentTx};
use l1w_format::receipt::{BY_PAYLOADS, BY_ROOT, Receipt, Transaction};
use l1w_format::{FormatError, Frame, Place};

use crate::join::Joiner;
use crate::{Archive, Blobs, Finding};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    /// The last block that the receipt cites.
    pub block: u64,
    /// That block's, in seconds since the Unix epoch.
    pub time: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Disproof {
    #[error("the receipt is of version {0}, and this release reads versions 1 and 2")]
    Version(u32),
    #[error(
        "the file is not the one that the receipt is for (a job made by --lines has no line end)"
    )]
    OtherData,
    #[error("the receipt is of another sender: {receipt}, not {trusted}")]
    OtherSender { receipt: String, trusted: Address },
    #[error("the receipt is for chain {receipt}, and the node serves chain {node}")]
    OtherChain { receipt: u64, node: u64 },
    #[error("block {0} is not final on this node")]
    NotFinal(u64),
    #[error("the sender's transaction is not at position {} of block {}", .0.position, .0.block)]
    Absent(Place),
    #[error("the receipt's transactions are not one whole batch")]
    NotABatch,
    #[error("the batch cannot be read: {0}")]
    Unreadable(FormatError),
    #[error("the batch on chain does not hold this data, or its anchor")]
    NotInBatch,
    #[error(transparent)]
    Node(#[from] l1w_chain::Error),
}

/// `data` is the SHA-256 of what is claimed to be on chain.
pub async fn verify(
    archive: &dyn Archive,
    receipt: &Receipt,
    data: Digest,
    sender: &Address,
) -> Result<Verified, Disproof> {
    if !matches!(receipt.version, BY_PAYLOADS | BY_ROOT) {
        return Err(Disproof::Version(receipt.version));
    } else if receipt.sha256 != data.0 {
        return Err(Disproof::OtherData);
    } else if receipt.sender != sender.0 {
        return Err(Disproof::OtherSender {
            receipt: receipt.sender.clone(),
            trusted: sender.clone(),
        });
    }
    let node = archive.chain_id().await?;
    if node != receipt.chain_id {
        return Err(Disproof::OtherChain { receipt: receipt.chain_id, node });
    }
    let block = receipt.transactions.iter().map(|tx| tx.block).max().ok_or(Disproof::NotABatch)?;
    if block > archive.finalized().await? {
        return Err(Disproof::NotFinal(block));
    }
    match receipt.version {
        BY_ROOT => check_root(archive, receipt, sender).await?,
        _ => check_payloads(archive, receipt, sender).await?,
    }
    Ok(Verified { block, time: archive.time_of(block).await? })
}

async fn find(
    archive: &dyn Archive,
    cited: &Transaction,
    sender: &Address,
) -> Result<SentTx, Disproof> {
    let place = Place { block: cited.block, position: cited.position };
    let tx = archive.sent_at(sender, place).await?.filter(|tx| tx.hash.0 == cited.hash);
    tx.ok_or(Disproof::Absent(place))
}

async fn check_root(
    archive: &dyn Archive,
    receipt: &Receipt,
    sender: &Address,
) -> Result<(), Disproof> {
    let [cited] = &receipt.transactions[..] else { return Err(Disproof::NotABatch) };
    let tx = find(archive, cited, sender).await?;
    let frame = tx.frame(sender).ok_or(Disproof::NotABatch)?;
    let (root, _) = Frame::parse(frame).map_err(Disproof::Unreadable)?;
    (root.is_some() && root == receipt.root()).ok_or(Disproof::NotInBatch)
}

async fn check_payloads(
    archive: &dyn Archive,
    receipt: &Receipt,
    sender: &Address,
) -> Result<(), Disproof> {
    let (mut joiner, mut whole) = (Joiner::new(sender.clone()), None);
    for cited in &receipt.transactions {
        let tx = find(archive, cited, sender).await?;
        whole = joiner.join(&tx).transpose().map_err(|_| Disproof::NotABatch)?;
    }
    let cited = receipt.transactions.iter().map(|tx| &tx.hash);
    let whole = whole.filter(|whole| whole.origins.iter().map(|(hash, _)| &hash.0).eq(cited));
    match joiner.open(archive, Blobs::Skip, &whole.ok_or(Disproof::NotABatch)?).await? {
        Finding::Batch(batch) if receipt.is_borne_out_by(&batch.entries) => Ok(()),
        Finding::Unreadable { why, .. } => Err(Disproof::Unreadable(why)),
        _ => Err(Disproof::NotInBatch),
    }
}
