//! Builds and signs a part's transactions. All but their signatures follows from the funding, the call
//! and the price, so an attempt is rebuilt from what is stored.

use bitcoin::absolute::LockTime;
use bitcoin::hashes::Hash as _;
use bitcoin::secp256k1::ecdsa::Signature;
use bitcoin::secp256k1::{Message, Secp256k1};
use bitcoin::sighash::{EcdsaSighashType, SighashCache};
use bitcoin::transaction::Version;
use bitcoin::{
    Amount, CompressedPublicKey, OutPoint, ScriptBuf, Sequence, Transaction, TxIn, TxOut, Witness,
};
use futures::{StreamExt, TryStreamExt, stream};
use l1w_chain::{Call, Hash, Wei};
use l1w_engine::ports::Signer;
use l1w_engine::{Error, Result};
use l1w_sender::{CHANGE_DUST, Coin, CommitTx, Estimate, Funding};

use crate::carrier::{drop_scripts, op_return};
use crate::units::script_of;

/// Prices are for so many vbytes.
pub const PRICED_VBYTES: u64 = 1_000;
/// The least that nodes relay in an output to a script's hash.
pub const SCRIPT_DUST: Wei = 330;
/// In DER with a low `s`, and the byte of its type.
const MAX_SIGNATURE_BYTES: usize = 72;
const SIGNATURES_AT_ONCE: usize = 8;

struct Input {
    coin: OutPoint,
    value: Wei,
    /// None for a coin of the lane's own address.
    script: Option<ScriptBuf>,
}

pub struct Unsigned {
    key: CompressedPublicKey,
    inputs: Vec<Input>,
    /// Before the change.
    outputs: Vec<TxOut>,
    change_outputs: usize,
    fee: Wei,
}

pub fn outpoint(id: &str) -> Result<OutPoint> {
    id.parse().map_err(|_| Error::Corrupt(format!("{id} is not a coin")))
}

fn amount(satoshis: Wei) -> Amount {
    Amount::from_sat(satoshis.try_into().unwrap_or(u64::MAX))
}

fn output(value: Wei, script_pubkey: ScriptBuf) -> TxOut {
    TxOut { value: amount(value), script_pubkey }
}

fn cost(vbytes: u64, price: Wei) -> Wei {
    Estimate { gas: vbytes, gas_per_price: PRICED_VBYTES, surcharge: 0, margin: 0 }.cost_at(price)
}

/// A part's commit transaction, as it was signed, and its fee.
pub struct Commit {
    pub tx: Transaction,
    pub fee: Wei,
}

impl Commit {
    pub fn of(funding: &Funding) -> Result<Option<Self>> {
        let Some(commit) = &funding.commit else { return Ok(None) };
        let tx = bitcoin::consensus::deserialize::<Transaction>(&commit.signed).ok();
        let tx =
            tx.filter(|tx| tx.compute_txid().to_string() == commit.hash.0 && !tx.output.is_empty());
        let tx =
            tx.ok_or_else(|| Error::Corrupt(format!("transaction {} is damaged", commit.hash)))?;
        let paid_out: Wei = tx.output.iter().map(|output| Wei::from(output.value.to_sat())).sum();
        Ok(Some(Self {
            fee: funding.coins.iter().map(|coin| coin.value).sum::<Wei>().saturating_sub(paid_out),
            tx,
        }))
    }

    /// What it has cost if its scripts are never spent.
    pub fn forfeit(&self) -> Wei {
        self.fee + SCRIPT_DUST * (self.tx.output.len() as Wei - 1)
    }

    pub fn change(&self) -> OutPoint {
        OutPoint::new(self.tx.compute_txid(), self.tx.output.len() as u32 - 1)
    }
}

impl Unsigned {
    fn spending(
        key: CompressedPublicKey,
        coins: &[Coin],
        outputs: Vec<TxOut>,
        splits: bool,
    ) -> Result<Self> {
        let input =
            |coin: &Coin| Ok(Input { coin: outpoint(&coin.id)?, value: coin.value, script: None });
        let inputs = coins.iter().map(input).collect::<Result<_>>()?;
        Ok(Self { key, inputs, outputs, change_outputs: 1 + usize::from(splits), fee: 0 })
    }

    /// An OP_RETURN, a withdrawal or an empty transaction, straight from the part's coins.
    pub fn direct(key: CompressedPublicKey, funding: &Funding, call: &Call) -> Result<Self> {
        let mut outputs = Vec::new();
        outputs.extend((!call.data.is_empty()).then(|| output(0, op_return(&call.data))));
        if call.value > 0 {
            outputs.push(output(call.value, script_of(&call.to)?));
        }
        Self::spending(key, &funding.coins, outputs, funding.splits)
    }

    /// Pays to the scripts that hold the frame.
    pub fn commit(key: CompressedPublicKey, funding: &Funding, frame: &[u8]) -> Result<Self> {
        let outputs = drop_scripts(frame, key)
            .into_iter()
            .map(|script| output(SCRIPT_DUST, script.to_p2wsh()));
        Self::spending(key, &funding.coins, outputs.collect(), false)
    }

    /// Spends a commit's scripts and its change; with no frame, only its change.
    pub fn reveal(
        key: CompressedPublicKey,
        funding: &Funding,
        commit: &Transaction,
        frame: &[u8],
    ) -> Self {
        let (txid, last) = (commit.compute_txid(), commit.output.len() - 1);
        let scripts =
            drop_scripts(frame, key).into_iter().map(Some).enumerate().chain([(last, None)]);
        let input = |(place, script): (usize, _)| {
            let value = commit.output.get(place).map_or(0, |output| output.value.to_sat().into());
            Input { coin: OutPoint::new(txid, place as u32), value, script }
        };
        Self {
            key,
            inputs: scripts.map(input).collect(),
            outputs: Vec::new(),
            change_outputs: 1 + usize::from(funding.splits),
            fee: 0,
        }
    }

    pub fn at_price(self, price: Wei) -> Self {
        Self { fee: cost(self.vbytes(), price), ..self }
    }

    /// It also pays for whatever its commit's fee falls short of the price.
    pub fn at_price_after(self, commit: &Commit, price: Wei) -> Self {
        let together = cost(self.vbytes() + commit.tx.vsize() as u64, price);
        Self { fee: cost(self.vbytes(), price).max(together.saturating_sub(commit.fee)), ..self }
    }

    /// At the most, once signed.
    pub fn vbytes(&self) -> u64 {
        self.with_witnesses(std::iter::repeat(vec![0; MAX_SIGNATURE_BYTES])).vsize() as u64
    }

    fn own_script(&self) -> ScriptBuf {
        ScriptBuf::new_p2wpkh(&self.key.wpubkey_hash())
    }

    fn change(&self) -> Option<Wei> {
        let paid: Wei = self.outputs.iter().map(|output| Wei::from(output.value.to_sat())).sum();
        self.inputs.iter().map(|input| input.value).sum::<Wei>().checked_sub(paid + self.fee)
    }

    pub fn bare(&self) -> Transaction {
        let input = |input: &Input| TxIn {
            previous_output: input.coin,
            sequence: Sequence::ENABLE_RBF_NO_LOCKTIME,
            ..TxIn::default()
        };
        let (change, ways) = (self.change().unwrap_or(0), self.change_outputs as Wei);
        let change = (0..ways).map(|way| output((change + way) / ways, self.own_script()));
        Transaction {
            version: Version::TWO,
            lock_time: LockTime::ZERO,
            input: self.inputs.iter().map(input).collect(),
            output: self.outputs.iter().cloned().chain(change).collect(),
        }
    }

    fn with_witnesses(&self, signatures: impl Iterator<Item = Vec<u8>>) -> Transaction {
        let mut tx = self.bare();
        for ((input, spent), signature) in tx.input.iter_mut().zip(&self.inputs).zip(signatures) {
            let last = spent
                .script
                .as_ref()
                .map_or(self.key.to_bytes().into(), |script| script.to_bytes());
            input.witness = Witness::from_slice(&[signature, last]);
        }
        tx
    }

    /// The key, then each input's signature in 64 bytes. A signer may give a high `s`, or sign with
    /// another key, and the coins would be stuck on either.
    pub async fn sign(&self, signer: &dyn Signer) -> Result<Vec<u8>> {
        if self.change() < Some(CHANGE_DUST * self.change_outputs as Wei) {
            return Err(Error::Corrupt("a part's coins cannot pay for its transaction".into()));
        }
        let mut hashes = SighashCache::new(self.bare());
        let mut digests = Vec::new();
        for (place, Input { value, script, .. }) in self.inputs.iter().enumerate() {
            let code =
                script.clone().or(self.own_script().p2wpkh_script_code()).unwrap_or_default();
            let digest =
                hashes.p2wsh_signature_hash(place, &code, amount(*value), EcdsaSighashType::All);
            digests
                .push(digest.map_err(|error| Error::Corrupt(error.to_string()))?.to_byte_array());
        }
        let (curve, key) = (&Secp256k1::verification_only(), self.key.0);
        let sign = |digest: [u8; 32]| async move {
            let mut signature = Signature::from_der(&signer.sign(digest).await?)
                .map_err(|_| Error::Signer("the signature is not in DER form".into()))?;
            signature.normalize_s();
            let verified = curve.verify_ecdsa(&Message::from_digest(digest), &signature, &key);
            verified.map_err(|_| Error::Signer("the signature is not by the lane's key".into()))?;
            Result::<_>::Ok(signature.serialize_compact().to_vec())
        };
        let signatures: Vec<u8> =
            stream::iter(digests).map(sign).buffered(SIGNATURES_AT_ONCE).try_concat().await?;
        Ok([&self.key.to_bytes()[..], &signatures].concat())
    }

    /// None unless `signed`, as `sign` gave it, is for as many inputs.
    pub fn assemble(&self, signed: &[u8]) -> Option<Transaction> {
        let encode = |compact: &[u8]| {
            Some(
                bitcoin::ecdsa::Signature::sighash_all(Signature::from_compact(compact).ok()?)
                    .to_vec(),
            )
        };
        let signatures: Vec<_> = signed.get(33..)?.chunks(64).map(encode).collect::<Option<_>>()?;
        (signatures.len() == self.inputs.len()).then(|| self.with_witnesses(signatures.into_iter()))
    }

    pub fn hash(&self) -> Hash {
        Hash(self.bare().compute_txid().to_string())
    }

    pub async fn into_commit(self, signer: &dyn Signer) -> Result<CommitTx> {
        let tx = self
            .assemble(&self.sign(signer).await?)
            .ok_or_else(|| Error::Signer("a signature is malformed".into()))?;
        let change = OutPoint::new(tx.compute_txid(), self.outputs.len() as u32).to_string();
        Ok(CommitTx { hash: self.hash(), change, signed: bitcoin::consensus::serialize(&tx) })
    }
}

pub fn key_in(signed: &[u8]) -> Option<CompressedPublicKey> {
    CompressedPublicKey::from_slice(signed.get(..33)?).ok()
}

/// The vbytes of an attempt, with those of its commit.
pub fn estimate(funding: &Funding, call: &Call) -> Result<Estimate> {
    // Sizes do not depend on the key, so any point of the curve will do.
    let key = key_in(&[&[2], &bitcoin::secp256k1::constants::GENERATOR_X[..]].concat());
    let key = key.ok_or_else(|| Error::Corrupt("the curve lacks its generator".into()))?;
    let one_coin = || vec![Coin { id: OutPoint::null().to_string(), value: 0, from_block: 0 }];
    let funding = &Funding {
        coins: if funding.coins.is_empty() { one_coin() } else { funding.coins.clone() },
        ..funding.clone()
    };
    let (gas, surcharge) = match funding.commit_outputs > 0 && !call.data.is_empty() {
        true => {
            let commit = Unsigned::commit(key, funding, &call.data)?;
            // The scripts' coins are lost if the reveal never lands, and each of two fees is rounded up.
            let at_risk = SCRIPT_DUST * funding.commit_outputs as Wei + 1;
            (
                commit.vbytes()
                    + Unsigned::reveal(key, funding, &commit.bare(), &call.data).vbytes(),
                at_risk,
            )
        }
        false => (
            Unsigned::direct(key, funding, call)?.vbytes(),
            Commit::of(funding)?.map_or(0, |commit| commit.forfeit()),
        ),
    };
    Ok(Estimate { gas, gas_per_price: PRICED_VBYTES, surcharge, margin: 0 })
}

/// How many scripts the frame needs: 0 if an OP_RETURN is allowed and no dearer.
pub fn scripts_for(call: &Call, op_return_bytes: usize) -> Result<usize> {
    let scripts = crate::carrier::script_count(&call.data);
    let vbytes = |commit_outputs| {
        estimate(&Funding { commit_outputs, ..Funding::default() }, call)
            .map(|estimate| estimate.gas)
    };
    let is_allowed = op_return(&call.data).len() <= op_return_bytes;
    Ok(if is_allowed && vbytes(0)? <= vbytes(scripts)? { 0 } else { scripts })
}
