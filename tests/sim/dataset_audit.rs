//! The datasets' invariants, checked against the model chain.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256, keccak256};
use l1w_dataset::{Edit, Head, Index, Name, Part};
use l1w_engine::model::Tenant;
use l1w_format::Kind;

use crate::audit::Published;
use crate::world::{NETWORK, State, World};

/// The keys that clients have tried to put, by dataset.
pub type ExpectedKeys = BTreeMap<String, BTreeSet<String>>;

fn changes(published: &[Published]) -> impl Iterator<Item = (&Published, Part<'_>)> {
    published.iter().flat_map(|batch| {
        let changes = batch.payloads.iter().filter(|entry| entry.kind == Kind::DatasetChange);
        changes.map(move |entry| (batch, Part::parse(&entry.data).unwrap()))
    })
}

/// What a mirror rebuilds under `head`, from the blocks that are final.
fn keys_under(
    head: Head,
    (publisher, name): (Address, B256),
    published: &[Published],
    finalized: u64,
) -> BTreeSet<String> {
    let is_seen = |batch: &Published| {
        batch.sender == publisher.to_string()
            && head.first_block <= batch.first_block
            && batch.last_block <= finalized
    };
    let (mut at, mut keys) = (head.hash, BTreeSet::new());
    while at != Index::default().total_hash() {
        let parts = changes(published).filter(|(batch, part)| {
            is_seen(batch) && keccak256(part.name) == name && part.after == at.link()
        });
        let parts: BTreeMap<_, _> = parts.map(|(_, part)| (part.place, part)).collect();
        let first = parts.get(&0).filter(|first| usize::from(first.count) == parts.len());
        at = first.expect("a head is on chain before its changes are final").before;
        for operation in parts.values().flat_map(|part| part.operations().unwrap()) {
            if let Edit::Insert(row) = operation.edit {
                assert!(keys.insert(row.key), "a key is inserted twice");
            }
        }
    }
    keys
}

impl State {
    pub fn check_datasets(&self, published: &[Published]) {
        let view = &self.chain.view;
        for (which, head) in &view.head().registry.heads {
            keys_under(*head, *which, published, view.finalized as u64);
        }
        let mut seen = BTreeSet::new();
        for (_, part) in changes(published) {
            assert!(seen.insert((part.name, part.after, part.place)), "a change is on chain twice");
        }
    }
}

impl World {
    pub async fn datasets_are_published(&self) -> bool {
        let names: Vec<Name> =
            self.lock().audit.keys.keys().map(|name| name.parse().unwrap()).collect();
        for name in names {
            let found =
                self.auditor.datasets.state(&Tenant::default(), NETWORK, &name).await.unwrap();
            if found.is_none_or(|(state, _)| state.published < state.version) {
                return false;
            }
        }
        true
    }

    /// Under each final head is every key that was put.
    pub async fn check_published_keys(&self) {
        let expected = self.lock().audit.keys.clone();
        for (name, keys) in expected {
            let (tenant, parsed) = (Tenant::default(), name.parse().unwrap());
            let (dataset, _) =
                self.auditor.datasets.state(&tenant, NETWORK, &parsed).await.unwrap().unwrap();
            let state = &mut *self.lock();
            let (published, view) = (state.published(), &state.chain.view);
            let which = (dataset.publisher.0.parse().unwrap(), keccak256(&name));
            let head = view.blocks[view.finalized].registry.heads[&which];
            assert_eq!((head.version, head.hash), (dataset.version, dataset.hash));
            assert_eq!(keys_under(head, which, &published, view.finalized as u64), keys);
        }
    }
}
