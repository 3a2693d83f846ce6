//! Backups of the state table, whole or torn, and what retention deletes meanwhile.

use std::time::Duration;

use l1w::dev::template::tables;
use l1w_engine::Recovery;
use l1w_engine::ports::Host;
use serde_json::{Value, json};

use crate::world::World;

/// Which item of the lane's last two-item write a backup lacks, as AWS allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tear {
    Batch,
    Lane,
}

pub struct Backup {
    pub items: Vec<Value>,
}

impl World {
    pub fn backup(&self, tear: Option<Tear>) -> Backup {
        let mut items = self.items_of(&tables().state).as_array().unwrap().clone();
        let state = self.lock();
        if let Some((key, before)) =
            tear.and_then(|tear| state.before_last_commit.get(tear as usize))
        {
            items.retain(|item| item["pk"] != *key);
            items.extend(before.clone());
        }
        Backup { items }
    }

    /// Under a new identity. The table forgets its confirmations and its spending.
    pub async fn restore(&self, backup: Backup) {
        {
            let state = &mut *self.lock();
            state.audit.confirmed.clear();
            state.audit.seen_before_restore = state.chain.seen.len() + state.bitcoin.seen.len();
            state.index_answers.clear();
            state.before_last_commit.clear();
        }
        self.replace_state_table(backup.items.into());
        // A restore takes longer than any process remembers the table's identity.
        tokio::time::sleep(Duration::from_secs(60)).await;
    }

    /// `earlier` is what the table of blobs held.
    pub fn roll_blobs_back_to(&self, earlier: &Value) {
        for item in self.items_of(&tables().blobs).as_array().unwrap() {
            if !earlier.as_array().unwrap().contains(item) {
                let delete = json!({"TableName": tables().blobs, "Key": {"pk": item["pk"]}});
                self.lock().database.delete_item(serde_json::from_value(delete).unwrap()).unwrap();
            }
        }
    }

    /// Does what DynamoDB's TTL does, and says how many blobs went.
    pub fn delete_expired_blobs(&self) -> usize {
        let (now, table) = (self.shared.now() / 1_000, tables().blobs);
        let scan = json!({
            "TableName": table, "ProjectionExpression": "pk", "FilterExpression": "expires_at <= :now",
            "ExpressionAttributeValues": {":now": {"N": now.to_string()}},
        });
        let keys = self.scan(scan);
        for key in &keys {
            let delete = serde_json::from_value(json!({"TableName": table, "Key": key})).unwrap();
            self.lock().database.delete_item(delete).unwrap();
        }
        keys.len()
    }

    /// Runs `l1w lane recover`, a step each block, until it ends.
    pub async fn recover(&self) -> Recovery {
        let mut last = None;
        for _ in 0..60 {
            match self.engine.recover(&self.engine.networks()[0]).await {
                Ok(outcome @ (Recovery::Done { .. } | Recovery::NotNeeded)) => return outcome,
                outcome => last = Some(outcome),
            }
            self.blocks(1).await;
        }
        panic!("recovery does not end: {last:?}\n{:?}", self.lanes().await);
    }
}
