//! What publishers and mirrors read. All but a dataset's state is named by a hash, and never changes.

use l1w_chain::Address;
use l1w_dataset::{Hash, MAX_PAGE_BYTES, Name, transfer};
use l1w_records::Result;
use l1w_sender::Reason;
use l1w_tenants::Tenant;

use crate::blobs::{DatasetBlobs, damaged};
use crate::record::{Dataset, DatasetId, Mark};
use crate::{DatasetError, Datasets};

/// Past this many versions, comparing pages takes fewer reads.
const MAX_VERSIONS_BEHIND: u64 = 256;
/// Changes up to this size are served without working out what pages would cost.
const SURELY_CHEAP_BYTES: usize = 4 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatasetState {
    pub network: String,
    pub publisher: Address,
    pub version: u64,
    pub hash: Hash,
    /// The version that mirrors see.
    pub published: u64,
    pub served: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Download {
    Index(Hash),
    Page(Hash),
    /// The parts of the versions past `after`, up to that with this total hash.
    Changes {
        after: u64,
        version: u64,
        hash: Hash,
    },
}

impl Dataset {
    pub(crate) fn state_at(&self, Mark { version, hash }: Mark) -> DatasetState {
        DatasetState {
            network: self.id.network.clone(),
            publisher: self.publisher.sender.clone(),
            version,
            hash,
            published: self.progress.published,
            served: self.served,
        }
    }
}

impl Datasets {
    /// Its latest version, and what holds its lane up.
    pub async fn state(
        &self,
        tenant: &Tenant,
        network: &str,
        name: &Name,
    ) -> Result<Option<(DatasetState, Option<Reason>)>, DatasetError> {
        let id = DatasetId {
            network: self.engine.known_network(network)?.name.clone(),
            name: name.clone(),
        };
        let Some(dataset) = self.sound_dataset(&id).await? else {
            return Ok(None);
        };
        if dataset.tenant != *tenant {
            return Err(DatasetError::Taken);
        }
        let blockage = self.engine.blockage(&dataset.publisher).await?;
        let asleep = dataset.restored.map(|_| Reason::Paused);
        Ok(Some((
            dataset.state_at(dataset.latest),
            asleep.or(blockage.map(|blockage| blockage.reason)),
        )))
    }

    /// From the dataset of this name, on any network, that is served or is the tenant's. Also says
    /// whether it is served.
    pub async fn download(
        &self,
        tenant: Option<&Tenant>,
        name: &Name,
        what: Download,
    ) -> Result<Option<(Vec<u8>, bool)>> {
        let key = |network: &l1w_engine::Network| {
            DatasetId { network: network.name.clone(), name: name.clone() }.key()
        };
        let datasets = self
            .engine
            .records()
            .get_all::<Dataset>(&Vec::from_iter(self.engine.networks().iter().map(key)))
            .await?;
        for dataset in
            datasets.iter().flatten().filter(|one| one.served || tenant == Some(&one.tenant))
        {
            let blobs = self.blobs(&dataset.id);
            let found = match what {
                Download::Index(hash) => {
                    blobs.manifest(hash).await?.map(|manifest| manifest.index.to_bytes())
                }
                Download::Page(hash) => blobs.packed_page(hash).await?,
                Download::Changes { version, .. } if version > dataset.latest.version => None,
                Download::Changes { after, version, hash } => {
                    changes(blobs, after, Mark { version, hash }).await?
                }
            };
            if let Some(bytes) = found {
                return Ok(Some((bytes, dataset.served)));
            }
        }
        Ok(None)
    }
}

/// None if comparing pages is cheaper.
async fn changes(blobs: DatasetBlobs<'_>, after: u64, to: Mark) -> Result<Option<Vec<u8>>> {
    if !(1..=MAX_VERSIONS_BEHIND).contains(&to.version.saturating_sub(after)) {
        return Ok(None);
    }
    // Alone first, since a stranger may ask for any hash.
    if blobs.versions([to.version].into_iter()).await?.iter().all(|version| version.mark != to) {
        return Ok(None);
    }
    let versions = blobs.versions(after + 1..=to.version).await?;
    let steps: Vec<_> = versions.iter().flat_map(|version| &version.steps).collect();
    let bytes: usize = steps.iter().map(|step| step.bytes + step.parts * size_of::<u32>()).sum();
    if bytes > MAX_PAGE_BYTES {
        return Ok(None);
    }
    if let Some(first) = steps.first().filter(|_| bytes > SURELY_CHEAP_BYTES)
        && let Some(manifest) = blobs.manifest(to.hash).await?
        && manifest.bytes_changed_since(first.number - 1) < bytes
    {
        return Ok(None);
    }
    let keys: Vec<_> = steps.iter().flat_map(|step| blobs.part_keys(step)).collect();
    Ok(Some(transfer::pack(&transfer::join(&blobs.parts(&keys).await?)).map_err(damaged)?))
}
