//! Change capture of a user's own table.

use aws_lambda_events::dynamodb::EventRecord;
use aws_sdk_dynamodb::types::StreamViewType;
use base64::prelude::{BASE64_STANDARD, Engine};
use l1w_aws::store::calls::failed;
use l1w_change::{
    Change, Encoded, Identity, Mapping, Operation, Published, Row, Value, publish, sequence,
};
use l1w_engine::model::Digest;
use l1w_engine::{Error, Rejection};
use l1w_runtime::Settings;
use serde_dynamo::{AttributeValue, Item};

use crate::Capture;

pub struct Stream {
    pub table: String,
    /// The digits of the time at which the stream was enabled. Sequence numbers start anew with it.
    epoch: String,
}

impl Stream {
    pub fn parse(arn: &str) -> Option<Self> {
        let (table, label) = arn.split_once(":table/")?.1.split_once("/stream/")?;
        Some(Self {
            table: table.into(),
            epoch: label.matches(|c: char| c.is_ascii_digit()).collect(),
        })
    }

    fn change(&self, operation: Operation, position: &str, key: Row) -> Change {
        let seq = sequence(&[(&self.epoch, 17), (position, 41)]);
        let identity = serde_json::to_vec(&(&self.table, &seq, &key)).unwrap_or_default();
        Change::new(Identity::of(Digest::of(&identity)), operation, seq, key)
    }

    async fn publish(
        &self,
        engine: &l1w_engine::Engine,
        mapping: &Mapping,
        changes: &[Change],
    ) -> Result<Published, Rejection> {
        let encoded = changes.iter().map(|change| Encoded::new(&self.table, mapping, change));
        publish(engine, mapping, &Vec::from_iter(encoded)).await
    }

    fn mapping<'a>(&self, settings: &'a Settings) -> Result<&'a Mapping, Error> {
        let missing = || Error::Settings(format!("there is no [capture.{}]", self.table));
        settings.capture.get(&self.table).ok_or_else(missing)
    }
}

fn to_value(attribute: AttributeValue) -> Value {
    let binary = |bytes| Value::Text(BASE64_STANDARD.encode::<Vec<u8>>(bytes));
    // DynamoDB keeps no order in a set, and a replay must give the same bytes.
    let set = |mut values: Vec<Value>| {
        values.sort();
        Value::List(values)
    };
    match attribute {
        AttributeValue::Null(_) => Value::Null,
        AttributeValue::Bool(value) => Value::Bool(value),
        AttributeValue::N(digits) => Value::Number(digits),
        AttributeValue::S(text) => Value::Text(text),
        AttributeValue::B(bytes) => binary(bytes),
        AttributeValue::L(items) => Value::List(items.into_iter().map(to_value).collect()),
        AttributeValue::M(fields) => Value::Map(to_row(fields.into())),
        AttributeValue::Ns(numbers) => set(numbers.into_iter().map(Value::Number).collect()),
        AttributeValue::Ss(texts) => set(texts.into_iter().map(Value::Text).collect()),
        AttributeValue::Bs(blobs) => set(blobs.into_iter().map(binary).collect()),
    }
}

fn to_row(item: Item) -> Row {
    item.into_inner().into_iter().map(|(name, value)| (name, to_value(value))).collect()
}

/// After a snapshot's position, which is 1, and a truncation's, which is 0.
fn after_snapshots(sequence_number: &str) -> String {
    format!("{sequence_number}2")
}

impl Capture {
    /// With no mapping the batch fails, so that it waits on the stream and is not lost.
    pub(crate) async fn take_changes(
        &self,
        stream: &Stream,
        records: Vec<EventRecord>,
    ) -> Result<(), Rejection> {
        let change = |record: EventRecord| {
            let operation = match &*record.event_name {
                "INSERT" => Operation::Insert,
                "REMOVE" => Operation::Delete,
                _ => Operation::Update,
            };
            let record = record.change;
            let image = |item| Some(to_row(item)).filter(|row| !row.is_empty()).map(Into::into);
            let position = after_snapshots(&record.sequence_number.unwrap_or_default());
            Change {
                old: image(record.old_image),
                new: image(record.new_image),
                ..stream.change(operation, &position, to_row(record.keys))
            }
        };
        let changes: Vec<_> = records.into_iter().map(change).collect();
        let configured = self.deployment.configured().await?;
        stream
            .publish(&configured.engine, stream.mapping(&configured.settings)?, &changes)
            .await
            .map(drop)
    }

    /// Publishes a table's present rows, below every change on its present stream. A rerun
    /// publishes only rows that no earlier run saw. `supersede` also tells readers to drop what
    /// earlier streams left.
    pub async fn backfill(
        &self,
        table: &str,
        supersede: bool,
        mut progress: impl FnMut(usize),
    ) -> Result<Published, Rejection> {
        let described = self.client.describe_table().table_name(table).send().await;
        let description = described.map_err(failed("DescribeTable"))?.table;
        let enabled = description.filter(|table| {
            table.stream_specification().is_some_and(|stream| {
                stream.stream_enabled
                    && stream.stream_view_type == Some(StreamViewType::NewAndOldImages)
            })
        });
        let stream = enabled.as_ref().and_then(|table| Stream::parse(table.latest_stream_arn()?));
        let stream = stream.ok_or_else(|| {
            Error::Refused(format!("enable the stream of {table} first, with NEW_AND_OLD_IMAGES"))
        })?;
        let key_names: Vec<_> = enabled
            .iter()
            .flat_map(|table| table.key_schema())
            .map(|key| key.attribute_name())
            .collect();
        let configured = self.deployment.configured().await?;
        let mapping = stream.mapping(&configured.settings)?;

        let mut total = Published::default();
        let mut add = async |changes: Vec<Change>| {
            let published = stream.publish(&configured.engine, mapping, &changes).await?;
            total.events += published.events;
            total.set_aside += published.set_aside;
            progress(changes.len());
            Ok::<_, Rejection>(())
        };
        let mut pages =
            self.client.scan().table_name(table).consistent_read(true).into_paginator().send();
        while let Some(page) = pages.try_next().await.map_err(failed("Scan"))? {
            let snapshot = |item| {
                let row = to_row(Item::from(item));
                let key = row.iter().filter(|(name, _)| key_names.contains(&name.as_str()));
                let key = key.map(|(name, value)| (name.clone(), value.clone())).collect();
                Change { new: Some(row.into()), ..stream.change(Operation::Snapshot, "1", key) }
            };
            add(page.items.into_iter().flatten().map(snapshot).collect()).await?;
        }
        if supersede {
            add(vec![stream.change(Operation::Truncate, "0", Row::new())]).await?;
        }
        Ok(total)
    }
}
