//! Reads a batch whose stream is in blobs. No source is trusted: the root in the calldata decides.

use async_trait::async_trait;
use bytes::Bytes;
use l1w_chain::{Digest, Error, Result, SentTx};
use l1w_format::anchor::Node;
use l1w_format::{Entry, blobs};

#[async_trait]
pub trait BlobSource: Send + Sync {
    /// Safe to show.
    fn name(&self) -> String;

    /// None if it answers, and does not have it. `time` is that of the blob's block, in seconds since the
    /// Unix epoch.
    async fn blob(&self, versioned_hash: Digest, time: u64) -> Result<Option<Bytes>, String>;
}

/// What a reader does about a batch in blobs.
#[derive(Clone, Copy)]
pub enum Blobs<'a> {
    /// It asks these in turn, and fails if none has the batch.
    From(&'a [Box<dyn BlobSource>]),
    /// It reports the batch as unreadable.
    Skip,
}

pub async fn read(
    sources: &[Box<dyn BlobSource>],
    tx: &SentTx,
    time: u64,
    root: Node,
) -> Result<Vec<Entry>> {
    let (mut faults, mut may_pass) = (Vec::new(), false);
    for source in sources {
        let fault = match all_of(&**source, tx, time).await {
            Ok(Some(found)) => match blobs::open(&found, root) {
                Ok(entries) => return Ok(entries),
                Err(_) => "its bytes do not match the chain".into(),
            },
            Ok(None) => "it does not have them".into(),
            Err(why) => {
                may_pass = true;
                why
            }
        };
        faults.push(format!("{}: {fault}", source.name()));
    }
    let causes = match faults.is_empty() {
        true => {
            "none was given; name a beacon node with --beacon-url, or a copy with --from".into()
        }
        false => faults.join("; "),
    };
    let problem = format!("no source has the blobs of transaction {}: {causes}", tx.hash);
    Err(if may_pass { Error::Nodes(problem) } else { Error::NotOnChain(problem) })
}

async fn all_of(
    source: &dyn BlobSource,
    tx: &SentTx,
    time: u64,
) -> Result<Option<Vec<Bytes>>, String> {
    let mut found = Vec::new();
    for hash in tx.blobs.iter().take(blobs::MAX_BLOBS) {
        let Some(blob) = source.blob(*hash, time).await? else { return Ok(None) };
        found.push(blob);
    }
    Ok(Some(found))
}
