//! The two sides of a match: payloads that no job accounts for, and jobs that seem unpublished.

use std::collections::{BTreeMap, VecDeque};

use l1w_format::anchor::Node;
use l1w_format::{Assembler, Entry, Kind, Library, Place};

use crate::lane::{Facts, LaneRun};
use crate::model::{Batch, Cost, Digest, Hash, JobId, JobState, Origin, Stamp};
use crate::rules::share;
use crate::{Error, Result};

/// Where each such payload is, oldest first.
pub type Orphans = BTreeMap<(Kind, Digest), VecDeque<Stamp>>;

impl LaneRun<'_> {
    /// The jobs that this lane has claimed and, as far as the table knows, not published.
    pub(super) async fn unpublished_members(&self, facts: &Facts) -> Result<Vec<JobId>> {
        let mut batches = self.unlanded_batches(&facts.lane).await?;
        for opened in &facts.lane.open {
            batches.push(self.records().require(&Batch::key_of(opened.batch)).await?);
        }
        let mut members = Vec::new();
        for batch in batches.iter().filter(|batch| batch.candidates > 0) {
            let ids: Vec<_> = self.plan_of(batch).await?.0.iter().map(|job| job.id).collect();
            let jobs = self.engine.store.jobs(&ids).await?.into_iter().flatten();
            let ours = jobs.filter(|job| match job.state {
                JobState::Claimed(claim) => claim.batch == batch.id,
                _ => job.state == JobState::Waiting,
            });
            members.extend(ours.map(|job| job.id));
        }
        Ok(members)
    }

    pub(super) async fn collect_orphans(&self, facts: &Facts, orphans: &mut Orphans) -> Result<()> {
        facts.lane.halt.as_ref().ok_or(Error::Overtaken)?;
        let mut frames = Vec::new();
        // A forgotten transaction may have completed a batch whose other parts the table knows.
        for batch in self.unlanded_batches(&facts.lane).await? {
            for part in &batch.parts {
                if let Some(mined) = part.finalized() {
                    let data = self.call_for(batch.id, &part.cargo).await?.data;
                    frames.push((
                        data,
                        mined.tx_hash.clone(),
                        Place { block: mined.block, position: mined.position },
                    ));
                }
            }
        }
        for tx in self.chain().unknown_transactions(&facts.lane, facts.outlook.finalized).await? {
            frames.extend(
                tx.frame(&self.id.sender).map(|data| (data.clone(), tx.hash.clone(), tx.place)),
            );
        }

        let (mut assembler, mut library) = (Assembler::default(), Library::default());
        frames.sort_by_key(|(_, _, place)| *place);
        for (data, hash, place) in frames {
            // What readers cannot read is not published.
            let Ok(Some(whole)) = assembler.push(&data, (hash, place)) else { continue };
            let (tx_hashes, _): (Vec<_>, Vec<_>) = whole.origins.iter().cloned().unzip();
            let block = place.block;
            let fetch = |place| self.chain().frame_at(&self.id.sender, place);
            let Ok(entries) =
                library.open(&whole.stream, place, tx_hashes.len() == 1, fetch).await?
            else {
                continue;
            };
            let cost = self.cost_of(&whole.origins).await?;
            let (root, leaves) = self.anchors_of(&entries).await?;
            let places = whole.origins.iter().map(|(_, place)| *place).collect();
            let origin = Origin { sender: self.id.sender.clone(), places, root, batch: None };
            let anchors = leaves.into_iter().map(|leaf| (0, (Kind::AnchorRoot, Digest(leaf)), 1));
            let others =
                entries.iter().enumerate().filter(|(_, entry)| entry.kind != Kind::AnchorRoot);
            let others = others.map(|(index, entry)| {
                (index, (entry.kind, Digest::of(&entry.data)), entry.data.len())
            });
            let members: Vec<_> = anchors.chain(others).collect();
            let (total, mut offset) = (members.iter().map(|(_, _, size)| size).sum(), 0);
            for (index, content, size) in members {
                let cost = share(cost, offset..offset + size, total);
                offset += size;
                let stamp = Stamp {
                    tx_hashes: tx_hashes.clone(),
                    block,
                    index,
                    cost,
                    origin: origin.clone(),
                };
                orphans.entry(content).or_default().push_back(stamp);
            }
        }
        Ok(())
    }

    /// Without its leaves, which another stack's table would hold, a root matches no job.
    async fn anchors_of(&self, entries: &[Entry]) -> Result<(Option<Digest>, Vec<Node>)> {
        let first = entries.first().filter(|entry| entry.kind == Kind::AnchorRoot);
        let Some(root) = first.and_then(|entry| entry.data[..].try_into().ok()).map(Digest) else {
            return Ok((None, Vec::new()));
        };
        Ok((Some(root), self.engine.leaves(root).await?.unwrap_or_default()))
    }

    async fn cost_of(&self, parts: &[(Hash, Place)]) -> Result<Cost> {
        let mut costs = Vec::new();
        for (hash, place) in parts {
            let mined = self
                .chain()
                .inclusion(&self.id.sender, std::slice::from_ref(hash), Some(place.block))
                .await?;
            costs.push(mined.ok_or_else(|| Error::Nodes(format!("no receipt for {hash}")))?.cost);
        }
        Ok(costs.into_iter().sum())
    }
}
