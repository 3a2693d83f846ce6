//! Syncs with no server, by replaying the publisher's changes. They land in any order, and a
//! restored publisher leaves dead ends, so the way is found backwards from the head.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use l1w_dataset::{Hash, Head, Link, Part};
use l1w_format::Kind;
use l1w_reader::{Archive, Finding, SenderScan};

use crate::update::Update;
use crate::{Check, Error, Method, Mirror, Publication, Result, Synced};

/// A batch that has lacked parts for longer is not waited for.
const STRAGGLER_BLOCKS: u64 = 256;

struct Step {
    number: u64,
    before: Hash,
    count: usize,
    first_block: u64,
    /// Each part's offset and length in the file.
    parts: BTreeMap<u8, (u64, usize)>,
}

/// A history can be larger than memory.
struct Spool {
    file: File,
    steps: HashMap<Link, Step>,
    /// The first block that may hold what the scan has not seen whole.
    unseen_from: u64,
}

impl Spool {
    async fn fill(publication: &Publication, chain: &dyn Archive, first: u64) -> Result<Self> {
        let last = chain.finalized().await?;
        let mut spool =
            Self { file: tempfile::tempfile()?, steps: HashMap::new(), unseen_from: last + 1 };
        let scan = SenderScan::begin(chain, &publication.publisher, first..=last);
        let mut scan = scan.await?.without_looking_back();
        while !scan.is_done() {
            for finding in scan.step().await? {
                let Finding::Batch(batch) = finding else { continue };
                let block = batch.places.iter().map(|place| place.block).min().unwrap_or(first);
                for entry in batch.entries.iter().filter(|entry| entry.kind == Kind::DatasetChange)
                {
                    spool.keep(publication, &entry.data, block)?;
                }
            }
        }
        for finding in scan.finish() {
            let Finding::Incomplete(batch) = finding else { continue };
            let recent = batch
                .origins
                .iter()
                .map(|(_, place)| place.block)
                .filter(|block| block + STRAGGLER_BLOCKS > last);
            spool.unseen_from = recent.fold(spool.unseen_from, u64::min);
        }
        Ok(spool)
    }

    fn keep(&mut self, publication: &Publication, payload: &[u8], block: u64) -> Result<()> {
        let ours = |part: &Part| part.name == publication.name.as_str().as_bytes();
        let Some(part) = Part::parse(payload).ok().filter(ours) else { return Ok(()) };
        let step = self.steps.entry(part.after).or_insert_with(|| Step {
            number: part.step,
            before: part.before,
            count: part.count.into(),
            first_block: block,
            parts: BTreeMap::new(),
        });
        step.first_block = step.first_block.min(block);
        step.parts.insert(part.place, (self.file.stream_position()?, payload.len()));
        Ok(self.file.write_all(payload)?)
    }

    /// Whether the copy is level afterwards.
    fn replay(&self, update: &mut Update, head: Head) -> Result<bool> {
        let (start, mut at, mut way) = (update.index.total_hash(), head.hash, Vec::new());
        while at != start {
            match self.steps.get(&at.link()) {
                Some(step) if step.parts.len() == step.count && way.len() < self.steps.len() => {
                    way.push(step);
                    at = step.before;
                }
                _ => return Ok(false),
            }
        }
        for (offset, length) in way.iter().rev().flat_map(|step| step.parts.values()) {
            let (mut file, mut payload) = (&self.file, vec![0; *length]);
            file.seek(SeekFrom::Start(*offset))?;
            file.read_exact(&mut payload)?;
            if !update.apply(&payload)? {
                return Ok(false);
            }
        }
        update.is_level()
    }

    fn resume_block(&self, applied: u64) -> u64 {
        let later = self.steps.values().filter(|step| step.number > applied);
        later.map(|step| step.first_block).fold(self.unseen_from, u64::min)
    }
}

impl Mirror {
    pub(crate) async fn sync_from_chain(
        &mut self,
        publication: &Publication,
        head: Head,
        chain: &dyn Archive,
        check: Check,
    ) -> Result<Synced> {
        self.cache.distrust();
        let mut update = Update::begin(&mut self.tables, publication, head, check)?;
        let resume_block = update.before.resume_block;
        if update.is_level()? {
            return update.commit(Method::Nothing, resume_block);
        }
        let first =
            if update.is_damaged { head.first_block } else { resume_block.max(head.first_block) };
        let mut spool = Spool::fill(publication, chain, first).await?;
        if update.is_damaged || !spool.replay(&mut update, head)? {
            if first > head.first_block {
                spool = Spool::fill(publication, chain, head.first_block).await?;
            }
            update.clear()?;
            if !spool.replay(&mut update, head)? {
                return Err(Error::ChainIncomplete);
            }
        }
        let resume_block = spool.resume_block(update.index.step);
        update.commit(Method::Chain, resume_block)
    }
}
