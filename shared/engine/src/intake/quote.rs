//! What payloads would cost if they were sent now, on the network's first lane.

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use l1w_format::{Entry, Mode, blobs};
use l1w_sender::GAS_PER_BLOB;
use l1w_tenants::Quota;

use super::{Refusal, Rejection, Submission};
use crate::lane::{LaneDriver, Offered, payload_bytes};
use crate::limits::{MAX_BATCH_BYTES, MAX_BLOB_BATCH_BYTES};
use crate::model::{Tenant, Wei};
use crate::{Engine, Result};

/// The rest are taken to cost as much a byte, which bounds the time of a quote.
const BATCHES_PRICED: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quote {
    pub gas: u64,
    pub blob_gas: u64,
    pub fee: Wei,
    /// At one transaction a payload, uncompressed.
    pub gas_unbatched: u64,
}

impl Engine {
    /// Stores no payload.
    pub fn quote<'a>(
        &'a self,
        tenant: &'a Tenant,
        network: &'a str,
        submissions: &'a [Submission],
    ) -> BoxFuture<'a, Result<Quote, Rejection>> {
        async move {
            let network = self.check_request(network, submissions)?;
            let limits = self.tenants.limits(tenant).await?;
            Refusal::unless_allowed(&limits, submissions[0].mode())
                .map_err(|why| Rejection::Item(0, why))?;
            self.tenants.charge(tenant, Quota::Requests, limits.requests_per_minute, 1).await??;
            let entries: Vec<_> =
                submissions.iter().map(|submission| submission.entry.clone()).collect();
            match self.drivers(network).await?.first() {
                Some(driver) => Ok(driver.quote(&entries, submissions[0].mode()).await?),
                None => Ok(Quote::default()),
            }
        }
        .boxed()
    }
}

/// As many as hold at most `most` bytes together.
fn first_of(entries: &[Entry], most: usize) -> &[Entry] {
    let mut bytes = 0;
    let fitting = entries.iter().take_while(|entry| {
        bytes += entry.data.len();
        bytes <= most
    });
    &entries[..fitting.count()]
}

impl LaneDriver<'_> {
    async fn quote(&self, entries: &[Entry], mode: Mode) -> Result<Quote> {
        let (sender, room) = (&self.id.sender, self.network.part_bytes);
        let (mut view, price, lane, base) = futures::try_join!(
            self.chain().view(sender),
            self.chain().data_price(sender),
            self.engine.lane_record(&self.id),
            self.estimate_or_floor(Bytes::new())
        )?;
        let context = lane.map(|lane| lane.value.context).unwrap_or_default();
        if mode == Mode::Blob {
            let fee = self.chain().blob_fee().await?;
            view.blob_fee = fee.filter(|fee| *fee < self.network.caps.fee_cap);
        }

        let mut quote = Quote::default();
        let (mut weight, mut gas_for_data) = (0, 0);
        let mut rest = entries;
        for _ in 0..BATCHES_PRICED {
            if rest.is_empty() {
                break;
            }
            let first = first_of(rest, MAX_BLOB_BATCH_BYTES);
            let offered = Offered {
                entries: first,
                most_blobs: blobs::MAX_BLOBS,
                affordable_blobs: blobs::MAX_BLOBS,
                has_more_waiting: first.len() < rest.len(),
                could_share: false,
                view: &view,
                context: &context,
            };
            if let Some(batch) = self.pack_in_blobs(offered).await? {
                let count = blobs::count(batch.stream.len());
                let estimate = self.estimate_or_floor(batch.frame()).await?;
                quote.gas += estimate.gas;
                quote.blob_gas += count as u64 * GAS_PER_BLOB;
                quote.fee += estimate.cost_at(view.base_fee + view.tip);
                quote.fee += view.cost_of_blobs(count).unwrap_or(0);
                weight += price.weight(&batch.frame());
                gas_for_data += estimate.gas.saturating_sub(base.gas);
                rest = &rest[batch.entries.len()..];
                continue;
            }
            let draft = self.draft(first_of(rest, MAX_BATCH_BYTES).into(), room, &context).await?;
            let encoded = draft.finish(l1w_format::Draft::cheapest)?;
            rest = &rest[encoded.entries.len()..];
            for frame in self.frames(encoded.root, &encoded.packed.stream, room) {
                weight += price.weight(&frame);
                let estimate = self.estimate_or_floor(frame).await?;
                gas_for_data += estimate.gas.saturating_sub(base.gas);
                quote.gas += estimate.gas;
                quote.fee += estimate.cost_at(view.base_fee + view.tip);
            }
        }
        let (all, priced) = (payload_bytes(entries), payload_bytes(entries) - payload_bytes(rest));
        quote.gas = (u128::from(quote.gas) * all / priced.max(1)) as u64;
        quote.blob_gas = (u128::from(quote.blob_gas) * all / priced.max(1)) as u64;
        quote.fee = quote.fee.saturating_mul(all) / priced.max(1);
        // At this chain's own price for a byte, without asking it a thousand times.
        let raw_weight: u64 = entries.iter().map(|entry| price.weight(&entry.data)).sum();
        let raw_gas = u128::from(raw_weight) * u128::from(gas_for_data) / u128::from(weight.max(1));
        quote.gas_unbatched = base.gas * entries.len() as u64 + raw_gas as u64;
        Ok(quote)
    }
}
