//! Where a command gets blobs.

use anyhow::Result;
use async_trait::async_trait;
use l1w_chain::Hash;
use l1w_engine::{BlobReader, Entry, Error};
use l1w_evm_node::{BeaconNode, BlobCopy};
use l1w_format::Place;
use l1w_reader::{Archive, BlobSource, Blobs, Extraction, Finding};

use crate::nodes::urls_of;

#[derive(clap::Args)]
pub struct BlobArgs {
    /// A beacon node, for blobs of the last 18 days. It is not trusted, and may be repeated
    #[arg(long, value_name = "URL")]
    beacon_url: Vec<String>,
    /// The API of a service that keeps the blobs. It needs no key, is not trusted, and may be repeated
    #[arg(long, value_name = "API")]
    from: Vec<String>,
    /// Report batches in blobs as skipped, and go on without their payloads
    #[arg(long, conflicts_with_all = ["beacon_url", "from"])]
    skip_blobs: bool,
}

/// None to skip blobs.
pub struct BlobSources(Option<Vec<Box<dyn BlobSource>>>);

impl BlobArgs {
    pub fn sources(&self) -> Result<BlobSources> {
        let beacons = urls_of("--beacon-url", &self.beacon_url)?.into_iter();
        let beacons = beacons.map(|url| Box::new(BeaconNode::new(url)) as Box<dyn BlobSource>);
        let copies = urls_of("--from", &self.from)?.into_iter();
        let all = beacons.chain(copies.map(|url| Box::new(BlobCopy::new(url)) as _));
        Ok(BlobSources((!self.skip_blobs).then(|| all.collect())))
    }
}

impl BlobSources {
    pub fn blobs(&self) -> Blobs<'_> {
        self.0.as_deref().map_or(Blobs::Skip, Blobs::From)
    }
}

pub struct ForRecovery<'a>(pub &'a dyn Archive, pub &'a BlobSources);

#[async_trait(?Send)]
impl BlobReader for ForRecovery<'_> {
    async fn payloads(
        &self,
        transaction: &Hash,
        place: Place,
    ) -> l1w_engine::Result<Option<Vec<Entry>>> {
        let extraction =
            Extraction::begin(self.0, std::slice::from_ref(transaction), Some(place.block));
        match extraction.await?.with_blobs(self.1.blobs()).next().await {
            Ok(Some(Finding::Batch(batch))) => Ok(Some(batch.entries)),
            Ok(_) => {
                eprintln!(
                    "skipped {transaction}: any waiting job that its blobs hold is published again"
                );
                Ok(None)
            }
            Err(error) => Err(Error::Refused(format!(
                "{error}. They may hold jobs that wait; --skip-blobs goes on, and publishes those again"
            ))),
        }
    }
}
