use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use bitcoin::{CompressedPublicKey, Network};
use bytes::Bytes;
use futures::future::try_join_all;
use l1w_chain::{Address, Call, Hash, Inclusion, Reach, SentTx, Wei};
use l1w_engine::ports::{Chain, HistoryCursor, ProvenBlob, Signer};
use l1w_engine::{Error, Result};
use l1w_format::{DataPrice, Place};
use l1w_sender::{
    Account, ChainView, Envelope, Estimate, Funding, Glance, LaneRecord, Market, NoncesUsed,
    SendOutcome, SendState, Settlement, Signature, Situation, UtxoSet,
};

use crate::blocks::{Blocks, Owner};
use crate::spend::{self, Commit, Unsigned, key_in};
use crate::units::script_of;
use crate::{Nodes, coins, send};

/// The price offered is the price paid, and a bump is by 1 sat/vB at least.
const MARKET: Market =
    Market { headroom: 1, least_raise: 1_000, input_cost: 0, block_gas: u64::MAX };

/// A batch is cut so that the lane's coins can pay for so many.
const BUMPS_AFFORDED: Wei = 2;
/// In vbytes, with one input and its change.
const OP_RETURN_PRICE: DataPrice = DataPrice { base: 121, zero_byte: 1, other_byte: 1 };

pub struct BitcoinChain {
    pub(crate) nodes: Nodes,
    network: Network,
    confirmations: u64,
    pub(crate) blocks: Blocks,
    /// A node runs one search at a time.
    pub(crate) searching: tokio::sync::Mutex<()>,
}

fn compressed(public_key: &[u8]) -> Result<CompressedPublicKey> {
    CompressedPublicKey::from_slice(public_key)
        .map_err(|_| Error::Signer("the public key is not on secp256k1".into()))
}

fn coins_of(lane: &LaneRecord) -> Result<&UtxoSet> {
    lane.coins().ok_or_else(|| Error::Corrupt(format!("lane {} has no coins", lane.id)))
}

fn lacks_coins() -> Error {
    Error::Corrupt("a part has no coins".into())
}

/// The attempt that follows the commit, if there is one; then the one that displaces the commit.
fn forms(
    key: CompressedPublicKey,
    funding: &Funding,
    call: &Call,
    price: Wei,
) -> Result<Vec<Unsigned>> {
    let direct = || Unsigned::direct(key, funding, call).map(|tx| tx.at_price(price));
    let Some(commit) = Commit::of(funding)? else { return Ok(vec![direct()?]) };
    let reveal = Unsigned::reveal(key, funding, &commit.tx, &call.data);
    Ok(match call.data.is_empty() {
        true => vec![reveal.at_price(price), direct()?],
        false => vec![reveal.at_price_after(&commit, price)],
    })
}

impl BitcoinChain {
    pub fn new(nodes: Nodes, network: Network, confirmations: u64) -> Self {
        Self {
            nodes,
            network,
            confirmations,
            blocks: Blocks::default(),
            searching: Default::default(),
        }
    }

    pub(crate) fn finalized_at(&self, head: u64) -> u64 {
        (head + 1).saturating_sub(self.confirmations)
    }

    /// How many scripts carry a call's data; 0 if an OP_RETURN does.
    async fn scripts_for(&self, call: &Call, avoids_op_return: bool) -> Result<usize> {
        match (call.data.is_empty(), avoids_op_return) {
            (true, _) => Ok(0),
            (false, true) => spend::scripts_for(call, 0),
            (false, false) => {
                spend::scripts_for(call, self.nodes.on_any(|node| node.op_return_bytes()).await?)
            }
        }
    }

    async fn head(&self) -> Result<u64> {
        Ok(self.nodes.on_any(|node| node.head()).await?)
    }
}

#[async_trait]
impl Chain for BitcoinChain {
    fn address(&self, public_key: &[u8]) -> Result<Address> {
        Ok(Address(bitcoin::Address::p2wpkh(&compressed(public_key)?, self.network).to_string()))
    }

    async fn view(&self, _: &Address) -> Result<ChainView> {
        let (head, base_fee) = self
            .nodes
            .on_any(|node| async move { futures::try_join!(node.head(), node.price()) })
            .await?;
        Ok(ChainView {
            head,
            finalized: self.finalized_at(head),
            base_fee,
            market: Market { input_cost: coins::input_cost(base_fee), ..MARKET },
            ..ChainView::default()
        })
    }

    async fn glance(&self, _: &Address) -> Result<Glance> {
        let head = self.nodes.on_the_usual(|node| node.head()).await?;
        Ok(Glance { position: head, finalized: self.finalized_at(head) })
    }

    async fn has_moved_since(&self, _: &Address, view: &ChainView) -> Result<bool> {
        Ok(self.head().await? > view.head)
    }

    fn account_at(&self, block: Option<(u64, Hash)>) -> Account {
        Account::Coins(UtxoSet { block, ..UtxoSet::default() })
    }

    async fn search_coins(&self, sender: &Address, patience: Duration) -> Result<(UtxoSet, bool)> {
        self.search(sender, patience).await
    }

    async fn is_unspent(&self, coin: &str) -> Result<bool> {
        let coin = spend::outpoint(coin)?;
        Ok(self.nodes.on_any(|node| node.is_unspent(coin, false)).await?)
    }

    async fn follow_coins(&self, lane: &LaneRecord, view: &mut ChainView) -> Result<()> {
        self.follow(lane, coins_of(lane)?, view).await
    }

    async fn fund(&self, at: Situation<'_>, call: &Call) -> Result<Option<Funding>> {
        let least = Wei::from(script_of(&call.to)?.minimal_non_dust().to_sat());
        if (1..least).contains(&call.value) {
            return Err(Error::Refused(format!(
                "nodes relay no payment of under {least} sat to that address"
            )));
        }
        let scripts =
            self.scripts_for(call, at.lane.record.sizing.avoids_op_return(at.now)).await?;
        coins::choose(at, coins_of(&at.lane.record)?, call, scripts).map(Some)
    }

    async fn balance(&self, _: &Address, coins: Option<&UtxoSet>) -> Result<Wei> {
        let head = self.head().await?;
        Ok(coins.map_or(0, |coins| coins.balance(head)))
    }

    async fn block_hash(&self, block: u64) -> Result<Option<Hash>> {
        Ok(self
            .nodes
            .on_any(|node| node.block_hash(block))
            .await?
            .map(|hash| Hash(hash.to_string())))
    }

    async fn estimate(
        &self,
        _: &Address,
        call: &Call,
        funding: Option<&Funding>,
    ) -> Result<Option<Estimate>> {
        if let Some(funding) = funding {
            return spend::estimate(funding, call).map(Some);
        }
        let commit_outputs = self.scripts_for(call, false).await?;
        let estimate = spend::estimate(&Funding { commit_outputs, ..Funding::default() }, call)?;
        let bumps =
            Estimate { surcharge: 0, ..estimate }.cost_at(BUMPS_AFFORDED * MARKET.least_raise);
        // The scripts' coins come back, so they are no part of a quote.
        Ok(Some(Estimate { surcharge: 0, margin: estimate.surcharge + bumps, ..estimate }))
    }

    async fn data_price(&self, _: &Address) -> Result<DataPrice> {
        Ok(OP_RETURN_PRICE)
    }

    async fn sign(
        &self,
        signer: &dyn Signer,
        sender: &Address,
        envelope: Envelope,
        call: &Call,
        _: &[l1w_chain::Digest],
        funding: Option<Funding>,
    ) -> Result<(Signature, Option<Funding>)> {
        let mut funding = funding.ok_or_else(lacks_coins)?;
        let (public_key, price) = (signer.public_key().await?, envelope.fees.max_fee);
        if self.address(&public_key)? != *sender {
            return Err(Error::Signer(format!("the key is not that of {sender}")));
        }
        let key = compressed(&public_key)?;
        if funding.commit_outputs > 0 && funding.commit.is_none() {
            let commit = Unsigned::commit(key, &funding, &call.data)?.at_price(price);
            funding.commit = Some(commit.into_commit(signer).await?);
        }
        let mut forms = forms(key, &funding, call, price)?;
        // Where no node has the commit, displacing it too leaves no coin in its scripts.
        if let Some(coin) = funding.coins.first().filter(|_| forms.len() > 1) {
            let coin = spend::outpoint(&coin.id)?;
            let change = Commit::of(&funding)?.map_or(coin, |commit| commit.change());
            let looks = |node| {
                try_join_all(
                    [(coin, false), (change, true)]
                        .map(|(coin, pooled)| crate::node::Node::is_unspent(node, coin, pooled)),
                )
            };
            if self.nodes.on_any(looks).await? == [true, false] {
                forms.reverse();
            }
        }
        Ok((
            Signature { hash: forms[0].hash(), signature: forms[0].sign(signer).await? },
            Some(funding),
        ))
    }

    async fn broadcast(
        &self,
        part: &SendState,
        call: &Call,
        _: &[ProvenBlob],
        reach: Reach,
    ) -> Result<SendOutcome> {
        let Signature { hash, signature } = &part.newest.signed;
        let funding = part.funding.as_ref().ok_or_else(lacks_coins)?;
        let damaged = || Error::Corrupt(format!("transaction {hash} cannot be rebuilt"));
        let forms = forms(
            key_in(signature).ok_or_else(damaged)?,
            funding,
            call,
            part.newest.envelope.fees.max_fee,
        )?;
        let tx = forms
            .iter()
            .find(|form| form.hash() == *hash)
            .and_then(|form| form.assemble(signature));
        let (tx, commit) = (&tx.ok_or_else(damaged)?, Commit::of(funding)?);
        Ok(self.nodes.best_of(reach, |node| send::send(node, tx, commit.as_ref())).await?)
    }

    async fn inclusion(
        &self,
        sender: &Address,
        hashes: &[Hash],
        block: Option<u64>,
    ) -> Result<Option<Inclusion>> {
        let owner = &Owner::new(sender)?;
        let look = |node| async move {
            let heights = match block {
                Some(block) => block..=block,
                None => crate::node::Node::head(node)
                    .await
                    .map(|head| self.finalized_at(head)..=head)?,
            };
            for height in heights.rev() {
                let seen = self.blocks.read(node, owner, height).await?;
                if let Some(tx) = seen.involved.iter().find(|tx| hashes.contains(&tx.hash)) {
                    return Ok(Some(tx.inclusion(&seen)));
                }
            }
            Ok(None)
        };
        Ok(self.nodes.on_any(look).await?)
    }

    async fn settlement(&self, lane: &LaneRecord, send: &SendState) -> Result<Settlement> {
        self.settle(&lane.id.sender, coins_of(lane)?, send).await
    }

    async fn nonces_used(&self, _: &Address, _: u64, _: RangeInclusive<u64>) -> Result<NoncesUsed> {
        Ok(NoncesUsed::default())
    }

    async fn history(
        &self,
        lane: &LaneRecord,
        after: Option<HistoryCursor>,
        _: u64,
    ) -> Result<(Vec<SentTx>, bool)> {
        self.unknown_frames(&lane.id.sender, coins_of(lane)?, after).await
    }

    async fn frame_at(&self, sender: &Address, place: Place) -> Result<Option<Bytes>> {
        let owner = Owner::new(sender)?;
        let seen = self.nodes.on_any(|node| self.blocks.read(node, &owner, place.block)).await?;
        Ok(seen.at(place).and_then(|tx| tx.sent()?.frame(sender).cloned()))
    }
}
