//! Compares a file with a dataset's latest version.

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use l1w_client::Client;
use l1w_dataset::layout::{slot_at, spot_of};
use l1w_dataset::{Hash, Index, MAX_DATASET_BYTES, MAX_PAGE_BYTES, Name, Page, Refusal, Row};
use l1w_mirror::{fetch_index, fetch_pages};

use crate::input::list::Rows;
use crate::output::progress;

/// What makes the dataset equal the file.
#[derive(Default)]
pub struct Difference {
    pub entries: usize,
    pub added: Rows,
    pub updated: Vec<(u32, Row)>,
    pub deleted: Vec<(u32, String)>,
}

/// The size that each page will have.
#[derive(Default)]
struct Sizes(Vec<usize>);

impl Sizes {
    fn add(&mut self, slot: u32, key: &str, value: &str) {
        let page = spot_of(slot).0 as usize;
        if page >= self.0.len() {
            self.0.resize(page + 1, Page::default().to_bytes().len());
        }
        self.0[page] += Row::size(key, value);
    }
}

/// Refuses a file that would not fit, which the service would notice only after storing much of it.
pub async fn compare(
    client: &Client,
    name: &Name,
    base: Hash,
    wanted: Rows,
) -> Result<(Index, Difference)> {
    let mut difference = Difference { added: wanted, ..Difference::default() };
    let index = match base == Index::default().total_hash() {
        true => Index::default(),
        false => fetch_index(client, name, base).await?,
    };
    let (mut sizes, mut free_slots) = (Sizes::default(), Vec::new());
    let bar = progress("comparing", index.pages.len());
    let mut pages =
        Box::pin(fetch_pages(client, name, &index, (0..index.pages.len() as u32).collect()));
    while let Some(page) = pages.try_next().await? {
        for (position, row) in (0..).zip(page.rows) {
            let slot = slot_at((page.number, position));
            let Some(Row { key, value: old }) = row else {
                free_slots.push(slot);
                continue;
            };
            difference.entries += 1;
            let Some(value) = difference.added.remove(&key) else {
                free_slots.push(slot);
                difference.deleted.push((slot, key));
                continue;
            };
            sizes.add(slot, &key, &value);
            difference.updated.extend((value != old).then_some((slot, Row { key, value })));
        }
        bar.inc(1);
    }
    drop(pages);

    let mut free_slots = free_slots.into_iter();
    for ((key, value), slot) in
        difference.added.iter().zip(free_slots.by_ref().chain(index.slots..))
    {
        sizes.add(slot, key, value);
    }
    free_slots.for_each(|slot| sizes.add(slot, "", ""));
    let (largest, total) = (sizes.0.iter().max(), sizes.0.iter().sum::<usize>());
    ensure!(largest <= Some(&MAX_PAGE_BYTES) && total <= MAX_DATASET_BYTES, Refusal::Full);
    Ok((index, difference))
}
