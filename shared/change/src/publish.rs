use std::collections::BTreeMap;

use l1w_engine::limits::MAX_PAYLOAD_BYTES;
use l1w_engine::model::Digest;
use l1w_engine::{Engine, Entry, Kind, Mode, Refusal, Rejection, SetAside, Submission};
use serde::Serialize;

use crate::event::Event;
use crate::{Change, Identity, Mapping};

/// A key on record needs to name a row, not to hold it.
const MAX_ROW_NAME_CHARS: usize = 2_048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Published {
    /// That are jobs now, or were already.
    pub events: usize,
    pub set_aside: usize,
}

/// A change as bytes, which take far less memory than its rows.
pub struct Encoded {
    identity: Identity,
    submissions: Result<Vec<Submission>, String>,
    /// The key and the contents of the first job that it would have made without its number.
    unnumbered: Option<(String, Digest)>,
    /// All but the reason, in case it is set aside.
    record: SetAside,
}

impl Encoded {
    pub fn new(table: &str, mapping: &Mapping, change: &Change) -> Self {
        let submissions = submissions_of(table, mapping, change);
        let unnumbered = change.unnumbered.clone().and_then(|(id, seq)| {
            let change = Change { identity: Identity::of(id), seq, ..change.clone() };
            let first = submissions_of(table, mapping, &change).ok()?.into_iter().next()?;
            let digest = match mapping.mode {
                Mode::Embed | Mode::Blob => Digest::of(&first.entry.data),
                Mode::Anchor => Digest(first.entry.data[..].try_into().ok()?),
            };
            Some((first.key?, digest))
        });
        let record = record_of(table, mapping, change);
        Self { identity: change.identity, submissions, unnumbered, record }
    }

    /// The other keys under which it may have been published, each with the contents that it then has.
    fn aliases(&self) -> impl Iterator<Item = (String, Option<Digest>)> {
        let former = self.identity.former_id.map(|id| (Submission::key_of_change(id, 0), None));
        former.into_iter().chain(self.unnumbered.clone().map(|(key, digest)| (key, Some(digest))))
    }
}

/// Safe to repeat. A change that can never be published is set aside, and holds up no other.
pub async fn publish(
    engine: &Engine,
    mapping: &Mapping,
    changes: &[Encoded],
) -> Result<Published, Rejection> {
    let aliases: Vec<_> = changes.iter().flat_map(Encoded::aliases).map(|(key, _)| key).collect();
    let jobs = engine.jobs_by_key(&mapping.tenant, &aliases).await?;
    let known = aliases.iter().zip(jobs).filter_map(|(key, job)| Some((key, job?.item.digest)));
    let known = BTreeMap::from_iter(known);

    let (mut submissions, mut origins, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    let mut events = 0;
    for change in changes {
        let was_published = change.aliases().any(|(key, contents)| {
            known.get(&key).is_some_and(|digest| contents.is_none_or(|own| own == *digest))
        });
        match &change.submissions {
            made if was_published => events += made.as_ref().map_or(1, Vec::len),
            Ok(made) => {
                origins.extend(made.iter().map(|_| change));
                submissions.extend_from_slice(made);
            }
            Err(reason) => failures.push((change, reason.clone())),
        }
    }
    let network = engine.known_network(&mapping.network)?;
    let verdicts = engine.accept_each(&mapping.tenant, network, &submissions).await?;

    for (change, verdict) in origins.into_iter().zip(verdicts) {
        match (verdict, change.identity.if_reused) {
            (Err(Refusal::KeyReused), Some(reason)) => failures.push((change, reason.into())),
            // It was published under an earlier mapping, or its row has changed since a backfill.
            (Ok(()) | Err(Refusal::KeyReused), _) => events += 1,
            (Err(refusal), _) => failures.push((change, refusal.to_string())),
        }
    }
    let set_aside = failures.len();
    for (change, reason) in failures {
        engine.set_aside(SetAside { reason, ..change.record.clone() }).await?;
    }
    Ok(Published { events, set_aside })
}

fn submissions_of(
    table: &str,
    mapping: &Mapping,
    change: &Change,
) -> Result<Vec<Submission>, String> {
    let events = mapping.events(table, change)?;
    let submission = |(place, event): (usize, Event)| {
        let encode =
            |event: &Event| serde_json::to_vec(event).map_err(|_| "it holds a malformed number");
        let key = Some(Submission::key_of_change(change.identity.id, place));
        if mapping.mode == Mode::Anchor {
            return Ok(Submission::anchor(key, Digest::of(&encode(&event.for_an_anchor()?)?)));
        }
        let mut data = encode(&event)?;
        // Else the change that mends an oversized row could not be published either.
        if data.len() > MAX_PAYLOAD_BYTES {
            data = encode(&Event { old: None, ..event })?;
        }
        let entry = Entry { kind: Kind::ChangeEvent, data: data.into() };
        Ok(Submission::new(key, entry).in_mode(mapping.mode))
    };
    events.into_iter().enumerate().map(submission).collect()
}

fn record_of(table: &str, mapping: &Mapping, change: &Change) -> SetAside {
    let image = change.new.as_ref().or(change.old.as_ref()).filter(|_| change.key.is_empty());
    let key = image.and_then(|image| mapping.key_of(change, image).ok());
    let key = (mapping.mode != Mode::Anchor).then_some(key.unwrap_or(change.key.clone()));
    SetAside {
        // Of the two, it is the one that differs between changes with one position.
        id: change.identity.former_id.unwrap_or(change.identity.id),
        table: table.into(),
        seq: change.seq.clone(),
        row: serde_json::to_string(&key)
            .unwrap_or_default()
            .chars()
            .take(MAX_ROW_NAME_CHARS)
            .collect(),
        reason: String::new(),
        at: 0,
        dismissed: false,
    }
}
