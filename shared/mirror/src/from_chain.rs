//! Syncs with no server, by replaying the publisher's changes. They land in any order, and a
//! restored publisher leaves dead ends, so the way is found backwards from the head.

use l1w_chain::Window;
use l1w_dataset::Head;
use l1w_format::Kind;
use l1w_reader::{Archive, Blobs, Finding, SenderScan};

use crate::spool::Spool;
use crate::update::Update;
use crate::{Check, Error, Method, Mirror, Publication, Result, Synced};

/// Reads on to the finalized block. Returns the first block that may hold what it has not seen whole.
async fn fill(spool: &mut Spool, publication: &Publication, chain: &dyn Archive) -> Result<u64> {
    let (first, last) = (spool.next_block, chain.finalized().await?);
    let scan = SenderScan::begin(chain, &publication.publisher, first..=last).await?;
    // A dataset's changes never go in blobs.
    let mut scan = scan.with_blobs(Blobs::Skip);
    if first == spool.first_block {
        scan = scan.without_looking_back();
    }
    while !scan.is_done() {
        let findings = match scan.step().await {
            Ok(findings) => findings,
            Err(error) => return spool.save().and(Err(error.into())),
        };
        for finding in findings {
            let Finding::Batch(batch) = finding else { continue };
            let block = batch.places.iter().map(|place| place.block).min().unwrap_or(first);
            for entry in batch.entries.iter().filter(|entry| entry.kind == Kind::DatasetChange) {
                spool.keep(publication, &entry.data, block)?;
            }
        }
        scan.resume_block().map_or(Ok(()), |block| spool.reach(block))?;
    }
    let incomplete = scan.finish().into_iter().flat_map(|finding| match finding {
        Finding::Incomplete(batch) => batch.origins,
        _ => Vec::new(),
    });
    let stragglers: Vec<_> = incomplete.map(|(_, place)| place.block).collect();
    // A batch that has lacked parts for longer is not waited for.
    let span = match stragglers.is_empty() {
        true => 0,
        false => chain.blocks_in(Window::BATCH_SPAN, last).await?,
    };
    Ok(stragglers.into_iter().filter(|block| block + span > last).fold(last + 1, u64::min))
}

/// Whether the copy is level afterwards.
fn replay(spool: &Spool, update: &mut Update, head: Head) -> Result<bool> {
    let (start, mut at, mut way) = (update.index.total_hash(), head.hash, Vec::new());
    while at != start {
        match spool.steps.get(&at.link()) {
            Some(step) if step.is_whole() && way.len() < spool.steps.len() => {
                way.push(step);
                at = step.before;
            }
            _ => return Ok(false),
        }
    }
    for payload in way.iter().rev().flat_map(|step| spool.payloads(step)) {
        if !update.apply(&payload?)? {
            return Ok(false);
        }
    }
    update.is_level()
}

/// As `replay`, and from an empty copy if that fails and the spool holds the whole history.
fn replay_or_rebuild(spool: &Spool, update: &mut Update, head: Head) -> Result<bool> {
    if !update.is_damaged && replay(spool, update, head)? {
        return Ok(true);
    }
    update.clear()?;
    Ok(spool.first_block <= head.first_block && replay(spool, update, head)?)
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
        let path = self.tables.path();
        // Its lock on the mirror also keeps other syncs away from the spool.
        let mut update = Update::begin(&mut self.tables, publication, head, check)?;
        let resume_block = update.before.resume_block;
        if update.is_level()? {
            return update.commit(Method::Nothing, resume_block);
        }
        let first =
            if update.is_damaged { head.first_block } else { resume_block.max(head.first_block) };
        let resumed = Spool::resume(&path, publication).filter(|spool| spool.first_block <= first);
        let mut is_last_try = resumed.is_none() && first == head.first_block;
        let mut spool = resumed.map_or_else(|| Spool::begin(&path, publication, first), Ok)?;
        let unseen_from = loop {
            let unseen_from = fill(&mut spool, publication, chain).await?;
            if replay_or_rebuild(&spool, &mut update, head)? {
                break unseen_from;
            }
            drop(spool);
            if std::mem::replace(&mut is_last_try, true) {
                Spool::discard(&path);
                return Err(Error::ChainIncomplete);
            }
            spool = Spool::begin(&path, publication, head.first_block)?;
        };
        let later = spool.steps.values().filter(|step| step.number > update.index.step);
        let resume_block = later.map(|step| step.first_block).fold(unseen_from, u64::min);
        drop(spool);
        Spool::discard(&path);
        update.commit(Method::Chain, resume_block)
    }
}
