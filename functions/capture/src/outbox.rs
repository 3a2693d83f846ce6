//! The outbox table. A row is deleted only after its job is durable, and only if it is unchanged.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use aws_sdk_dynamodb::types::{AttributeValue, Delete, Update};
use bytes::Bytes;
use l1w_aws::store::calls::{Write, failed, invalid, write_each, write_singly};
use l1w_aws::store::items::{Item, text};
use l1w_engine::model::Tenant;
use l1w_engine::{Engine, Entry, Mode, Network, Rejection, Submission};
use tokio::time::Instant;

use crate::Capture;

/// What makes a row's job, beside its id.
const CONTENT: [&str; 3] = ["network", "data", "mode"];
/// A hundred rows of this size fit one transaction.
const SMALL_ROW_BYTES: usize = 16 << 10;

fn read<'a>(engine: &'a Engine, row: &Item) -> Result<(&'a Network, Submission), String> {
    let string = |name: &str| {
        row.get(name).and_then(|value| value.as_s().ok()).ok_or(format!("{name} must be a string"))
    };
    let network = engine.known_network(string("network")?).map_err(|why| why.to_string())?;
    let data = match row.get("data") {
        Some(AttributeValue::S(text)) => Bytes::from(text.clone()),
        Some(AttributeValue::B(blob)) => Bytes::copy_from_slice(blob.as_ref()),
        _ => return Err("data must be a string or binary".into()),
    };
    if row.keys().any(|name| name != "mode" && name.trim().eq_ignore_ascii_case("mode")) {
        return Err("the attribute is named mode, in lower case".into());
    }
    let mode = if row.contains_key("mode") { string("mode")?.parse()? } else { Mode::Embed };
    let submission = Submission::new(Some(format!("outbox/{}", string("id")?)), Entry::plain(data));
    Ok((network, submission.in_mode(mode)))
}

fn is_small(row: &Item) -> bool {
    match row.get("data") {
        Some(AttributeValue::S(text)) => text.len() <= SMALL_ROW_BYTES,
        Some(AttributeValue::B(blob)) => blob.as_ref().len() <= SMALL_ROW_BYTES,
        _ => true,
    }
}

/// The condition that a row still holds what was read.
struct Unchanged {
    key: Item,
    condition: String,
    names: HashMap<String, String>,
    values: Item,
}

impl Unchanged {
    fn new(row: &Item) -> Self {
        let mut clauses = vec!["attribute_exists(id)".to_owned()];
        let (mut names, mut values) = (HashMap::new(), Item::new());
        for name in CONTENT {
            names.insert(format!("#{name}"), name.to_owned());
            values.extend(row.get(name).map(|value| (format!(":{name}"), value.clone())));
            clauses.push(match row.contains_key(name) {
                true => format!("#{name} = :{name}"),
                false => format!("attribute_not_exists(#{name})"),
            });
        }
        let key = row
            .get_key_value("id")
            .map(|(name, id)| (name.clone(), id.clone()))
            .into_iter()
            .collect();
        Self { key, condition: clauses.join(" AND "), names, values }
    }

    fn delete(self, table: &str) -> l1w_engine::Result<Write> {
        let delete = (Delete::builder().table_name(table).set_key(Some(self.key)))
            .condition_expression(self.condition)
            .set_expression_attribute_names(Some(self.names))
            .set_expression_attribute_values(Some(self.values));
        delete.build().map(Write::Delete).map_err(invalid)
    }

    fn mark(self, table: &str, error: &str) -> l1w_engine::Result<Write> {
        let update = (Update::builder().table_name(table).set_key(Some(self.key)))
            .update_expression("SET #error = :error")
            .condition_expression(self.condition)
            .set_expression_attribute_names(Some(self.names))
            .expression_attribute_names("#error", "error")
            .set_expression_attribute_values(Some(self.values))
            .expression_attribute_values(":error", text(error));
        update.build().map(Write::Update).map_err(invalid)
    }
}

impl Capture {
    /// Takes the rows that the stream missed, and counts those that cannot be published.
    pub async fn sweep_outbox(&self, until: Instant) -> Result<usize, Rejection> {
        let scan =
            self.client.scan().table_name(&self.deployment.tables.outbox).consistent_read(true);
        let mut pages = scan.into_paginator().send();
        let mut bad = 0;
        while let Some(page) = pages.try_next().await.map_err(failed("Scan"))? {
            bad += self.take_rows(page.items.unwrap_or_default()).await?;
            if Instant::now() >= until {
                break;
            }
        }
        Ok(bad)
    }

    /// Returns how many rows are bad, or were already.
    pub(crate) async fn take_rows(&self, rows: Vec<Item>) -> Result<usize, Rejection> {
        let (marked, rows): (Vec<_>, Vec<_>) = rows
            .iter()
            .filter(|row| row.contains_key("id"))
            .partition(|row| row.get("error").is_some_and(|error| error.is_s()));
        let mut bad = marked.len();
        let mut rest = &rows[..];
        // One transaction cannot touch a row twice, and a stream may hold several versions of it.
        while !rest.is_empty() {
            let mut ids = BTreeSet::new();
            let distinct = rest.iter().take_while(|row| ids.insert(row["id"].as_s().ok())).count();
            bad += Box::pin(self.take_distinct(&rest[..distinct])).await?;
            rest = &rest[distinct..];
        }
        Ok(bad)
    }

    async fn take_distinct(&self, rows: &[&Item]) -> Result<usize, Rejection> {
        let (engine, table) =
            (&self.deployment.configured().await?.engine, &self.deployment.tables.outbox);
        let mut by_network: BTreeMap<&str, (Vec<&Item>, Vec<Submission>)> = BTreeMap::new();
        let mut bad = Vec::new();
        for row in rows {
            match read(engine, row) {
                Ok((network, submission)) => {
                    by_network.entry(&network.name).or_default().extend([(*row, submission)])
                }
                Err(why) => bad.push((*row, why)),
            }
        }

        let (mut small, mut large) = (Vec::new(), Vec::new());
        for (network, (rows, submissions)) in by_network {
            let verdicts = engine
                .accept_each(&Tenant::default(), engine.known_network(network)?, &submissions)
                .await?;
            for (row, verdict) in rows.into_iter().zip(verdicts) {
                let deletes = if is_small(row) { &mut small } else { &mut large };
                match verdict {
                    Ok(()) => deletes.push(Unchanged::new(row).delete(table)?),
                    Err(why) => bad.push((row, why.to_string())),
                }
            }
        }
        write_each(&self.client, small).await?;
        write_singly(&self.client, large).await?;

        for (row, why) in &bad {
            tracing::error!(why, "an outbox row cannot be published");
            // A row at the size limit has no room for its error. The sweep counts it all the same.
            if let Err(error) =
                write_singly(&self.client, vec![Unchanged::new(row).mark(table, why)?]).await
            {
                tracing::warn!(%error, "its error was not written");
            }
        }
        Ok(bad.len())
    }
}
