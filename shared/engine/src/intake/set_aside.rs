//! Changes that could not become jobs, kept where an operator and an alarm can see them.

use l1w_records::{Listing, Record};
use serde::{Deserialize, Serialize};

use crate::model::{Digest, Millis};
use crate::{Engine, Result};

const LIST: &str = "set-aside";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    /// The same for a replay of the change.
    pub id: Digest,
    pub table: String,
    pub seq: String,
    /// The row's key, as JSON.
    pub row: String,
    pub reason: String,
    pub at: Millis,
    pub dismissed: bool,
}

impl Record for SetAside {
    fn key(&self) -> String {
        format!("aside#{}", self.id)
    }

    fn listing(&self) -> Option<Listing> {
        (!self.dismissed).then(|| Listing {
            list: LIST.into(),
            order: self.at,
            summary: self.table.clone(),
        })
    }
}

impl Engine {
    pub async fn set_aside(&self, change: SetAside) -> Result<()> {
        tracing::error!(
            table = change.table,
            seq = change.seq,
            reason = change.reason,
            "set aside a change"
        );
        self.records().get_or_create(SetAside { at: self.now(), ..change }).await.map(drop)
    }

    /// The oldest that are not dismissed.
    pub async fn changes_set_aside(&self, limit: usize) -> Result<Vec<SetAside>> {
        let keys: Vec<_> =
            self.store.list(LIST, limit).await?.into_iter().map(|listed| listed.key).collect();
        let changes = self.records().get_all::<SetAside>(&keys).await?;
        Ok(changes.into_iter().flatten().map(|change| change.value).collect())
    }

    pub async fn dismiss(&self, change: &SetAside) -> Result<()> {
        self.records()
            .update(&change.key(), |change: &mut SetAside| change.dismissed = true)
            .await
            .map(drop)
    }
}
