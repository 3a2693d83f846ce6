//! A restored record names pages that later, forgotten versions may have given an expiry.

use l1w_records::{Result, Stored};

use crate::Datasets;
use crate::record::{Dataset, DatasetId, Mark, Progress, Restored};

impl Datasets {
    /// The record, once it is sound in this table.
    pub(crate) async fn sound_dataset(&self, id: &DatasetId) -> Result<Option<Stored<Dataset>>> {
        loop {
            let Some(mut dataset) = self.engine.records().get::<Dataset>(&id.key()).await? else {
                return Ok(None);
            };
            let table = self.engine.store.identity().await?;
            if dataset.table == table {
                return Ok(Some(dataset));
            }
            let is_whole = self.blobs(id).keep_for_good(dataset.latest.hash).await?;
            if !is_whole {
                let Mark { version, .. } = dataset.latest;
                dataset.latest.hash = Mark::default().hash;
                // A new history may make the very pages that the old one replaced.
                dataset.progress = Progress {
                    queued: version,
                    landed: dataset.latest,
                    swept: version,
                    ..dataset.progress
                };
            }
            dataset.restored = Some(if is_whole { Restored::Whole } else { Restored::Emptied });
            dataset.table = table;
            if self.engine.records().save(&mut dataset).await? {
                return Ok(Some(dataset));
            }
        }
    }
}
