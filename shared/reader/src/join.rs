//! One sender's frames, joined into batches.

use bytes::Bytes;
use l1w_chain::Result;
use l1w_chain::SentTx;
use l1w_chain::{Address, Error, Hash};
use l1w_format::{
    Assembled, Assembler, Entry, FormatError, Frame, Incomplete, Library, Place, Root, StreamId,
};

use crate::{Archive, Blobs, blobs};

pub struct ReadBatch {
    /// Of its parts, in order.
    pub tx_hashes: Vec<Hash>,
    pub places: Vec<Place>,
    pub entries: Vec<Entry>,
}

pub enum Finding {
    Batch(ReadBatch),
    Unreadable { tx_hash: Hash, why: FormatError },
    Incomplete(Incomplete<(Hash, Place)>),
}

impl Finding {
    pub(crate) fn involves(&self, hash: &Hash) -> bool {
        match self {
            Self::Batch(batch) => batch.tx_hashes.contains(hash),
            Self::Unreadable { tx_hash, .. } => tx_hash == hash,
            Self::Incomplete(parts) => parts.origins.iter().any(|(part, _)| part == hash),
        }
    }
}

pub type Whole = Assembled<(Hash, Place)>;

/// The stream's id and the offset in it, of a frame that is not a whole batch.
pub fn part_of(calldata: &[u8]) -> Option<(StreamId, usize)> {
    match Frame::parse(calldata) {
        Ok((_, Frame::Part { id, offset, .. })) => Some((id, offset)),
        _ => None,
    }
}

pub struct Joiner {
    pub sender: Address,
    pub assembler: Assembler<(Hash, Place)>,
    library: Library,
}

impl Joiner {
    pub fn new(sender: Address) -> Self {
        Self { sender, assembler: Assembler::default(), library: Library::default() }
    }

    pub fn frame<'a>(&self, tx: &'a SentTx) -> Option<&'a Bytes> {
        tx.frame(&self.sender)
    }

    /// None until a batch is whole.
    pub fn join(&mut self, tx: &SentTx) -> Option<Result<Whole, Finding>> {
        let joined =
            self.assembler.push(self.frame(tx)?, (tx.hash.clone(), tx.place)).transpose()?;
        Some(joined.map_err(|why| Finding::Unreadable { tx_hash: tx.hash.clone(), why }))
    }

    pub async fn open(
        &mut self,
        archive: &dyn Archive,
        blobs: Blobs<'_>,
        whole: &Whole,
    ) -> Result<Finding> {
        let (tx_hashes, places): (Vec<_>, Vec<_>) = whole.origins.iter().cloned().unzip();
        let (sender, last) = (&self.sender, places.iter().max().copied().unwrap_or_default());
        let fetch = |place| async move {
            Result::<_>::Ok(
                archive.sent_at(sender, place).await?.and_then(|tx| tx.frame(sender).cloned()),
            )
        };
        let opened = match (whole.root, blobs) {
            (Some(Root::Blobs(root)), Blobs::From(sources)) => {
                let lacks = || Error::Nodes(format!("block {} lacks {}", last.block, tx_hashes[0]));
                let tx = archive.sent_at(sender, last).await?.ok_or_else(lacks)?;
                Ok(blobs::read(sources, &tx, archive.time_of(last.block).await?, root).await?)
            }
            _ => self.library.open(whole, last, fetch).await?,
        };
        Ok(match opened {
            Ok(entries) => Finding::Batch(ReadBatch { tx_hashes, places, entries }),
            Err(why) => Finding::Unreadable { tx_hash: tx_hashes[0].clone(), why },
        })
    }
}
