//! Finds the jobs of a batch that has no roster, because another stack or an earlier release made it, or because
//! every table was rolled back. Each payload is taken for the oldest unpublished job with its content.

use async_trait::async_trait;
use l1w_format::anchor::{Node, roots_of_prefixes};
use l1w_format::{Entry, Kind, Library, Place, Root, blobs};
use l1w_sender::{Anchors, Blobs, Content, Part, Phase, Sealed};

use super::history::Whole;
use super::unpublished::{Payload, Unpublished};
use crate::lane::LaneDriver;
use crate::model::{Batch, Claim, Digest, Hash, Job, Roster, keys};
use crate::{Error, Result};

/// Reads a batch in blobs for recovery, which has only the chain's execution nodes.
#[async_trait(?Send)]
pub trait BlobReader {
    /// None if the operator accepts that its jobs may be published again.
    async fn payloads(&self, transaction: &Hash, place: Place) -> Result<Option<Vec<Entry>>>;
}

fn payload_of(entry: &Entry) -> Payload {
    Payload { content: (entry.kind, Digest::of(&entry.data)), size: entry.data.len() }
}

fn blob_leaves(payloads: &[Payload]) -> Vec<Node> {
    let leaf = |(index, Payload { content: (kind, digest), .. }): (usize, &Payload)| {
        blobs::leaf(*kind, index, &digest.0)
    };
    payloads.iter().enumerate().map(leaf).collect()
}

impl LaneDriver<'_> {
    pub(super) async fn match_by_content(
        &self,
        whole: &Whole,
        (library, blob_reader): (&mut Library, Option<&dyn BlobReader>),
        unpublished: &mut Unpublished,
    ) -> Result<Option<Roster>> {
        let read = match whole.root {
            Some(Root::Blobs(root)) => {
                self.read_blobs(whole, root, blob_reader, unpublished).await?
            }
            _ => self.read_calldata(whole, library).await?,
        };
        let Some((payloads, sealed)) = read else { return Ok(None) };

        let (engine, id, mut offset) = (self.engine, self.new_batch_id(), 0);
        let (mut slots, mut claims) = (Vec::new(), Vec::new());
        let is_in_blobs = matches!(whole.root, Some(Root::Blobs(_)));
        for (slot, Payload { content, size }) in payloads.iter().enumerate() {
            if let Some(job) = unpublished.take(content, is_in_blobs) {
                slots.push(job);
                claims.push(Claim { batch: id, slot, offset });
            }
            offset += size;
        }
        if slots.is_empty() {
            return Ok(None);
        }
        let jobs = engine.jobs_at(&slots).await?;
        let sizes = Vec::from_iter(payloads.iter().map(|payload| payload.size));
        let phase = Phase::Sealed(Sealed { stream_id: id.0, ..sealed });
        let batch = Batch { phase, ..Batch::open(id, self.id.clone(), engine.now(), &sizes) };
        let roster = Roster::new(batch, Job::claimed(&jobs, claims));
        engine.store.put_blobs(roster.blobs()?).await?;
        Ok(Some(roster))
    }

    async fn read_calldata(
        &self,
        whole: &Whole,
        library: &mut Library,
    ) -> Result<Option<(Vec<Payload>, Sealed)>> {
        let Some(last) = whole.origins.iter().map(|(_, place)| *place).max() else {
            return Ok(None);
        };
        let fetch = |place| self.chain().frame_at(&self.id.sender, place);
        let Ok(entries) = library.open(whole, last, fetch).await? else { return Ok(None) };

        // Without its leaves, which another stack's table would hold, a root matches no job.
        let root = entries.first().filter(|entry| entry.kind == Kind::AnchorRoot);
        let root = root.and_then(|entry| entry.data[..].try_into().ok()).map(Digest);
        let leaves = match root {
            Some(root) => self.engine.leaves(root).await?.unwrap_or_default(),
            None => Vec::new(),
        };
        let (count, is_in_the_clear) = (leaves.len(), whole.root.is_some());
        let anchors =
            root.filter(|_| count > 0).map(|root| Anchors { count, root, is_in_the_clear });
        let others = entries.iter().skip(usize::from(anchors.is_some())).map(payload_of);
        let leaves = leaves
            .into_iter()
            .map(|leaf| Payload { content: (Kind::AnchorRoot, Digest(leaf)), size: 1 });
        Ok(Some((leaves.chain(others).collect(), Sealed { anchors, ..Sealed::default() })))
    }

    async fn read_blobs(
        &self,
        whole: &Whole,
        root: Node,
        reader: Option<&dyn BlobReader>,
        unpublished: &Unpublished,
    ) -> Result<Option<(Vec<Payload>, Sealed)>> {
        let mut payloads = unpublished.oldest_blob_jobs();
        let Some((hash, place)) = whole.origins.first().filter(|_| !payloads.is_empty()) else {
            return Ok(None);
        };
        // A batch often holds just the oldest jobs, in order. The root shows that without the blobs.
        match roots_of_prefixes(&blob_leaves(&payloads)).iter().position(|other| *other == root) {
            Some(last) => payloads.truncate(last + 1),
            None => {
                let unread = || {
                    Error::Refused(format!(
                        "the blobs of transaction {hash} may hold jobs that wait"
                    ))
                };
                let Some(entries) = reader.ok_or_else(unread)?.payloads(hash, *place).await? else {
                    return Ok(None);
                };
                payloads = entries.iter().map(payload_of).collect();
            }
        }
        let root = Digest(root);
        self.engine
            .store
            .put_blobs(vec![(keys::leaves(root), blob_leaves(&payloads).concat().into())])
            .await?;
        // The blobs themselves are lost to this stack, and nothing sends a batch that has landed.
        let part =
            Part::unsigned(Content::Blobs(Blobs { root, hashes: Vec::new(), calldata_gas: 0 }));
        Ok(Some((payloads, Sealed { parts: vec![part], ..Sealed::default() })))
    }
}
