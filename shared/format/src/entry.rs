use bytes::Bytes;

use crate::FormatError;

/// What a payload is. The service sets it, so a caller cannot pass plain bytes off as another kind.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(into = "u8", try_from = "u8")]
#[repr(u8)]
pub enum Kind {
    #[default]
    Plain = 0,
    AnchorRoot = 1,
    ChangeEvent = 2,
    DatasetChange = 3,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::AnchorRoot => "anchor_root",
            Self::ChangeEvent => "change_event",
            Self::DatasetChange => "dataset_change",
        }
    }
}

impl From<Kind> for u8 {
    fn from(kind: Kind) -> Self {
        kind as Self
    }
}

impl TryFrom<u8> for Kind {
    type Error = FormatError;

    fn try_from(tag: u8) -> Result<Self, FormatError> {
        match tag {
            0 => Ok(Self::Plain),
            1 => Ok(Self::AnchorRoot),
            2 => Ok(Self::ChangeEvent),
            3 => Ok(Self::DatasetChange),
            _ => Err(FormatError::Unknown("payload kind", tag)),
        }
    }
}

/// What goes on chain.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The payload's own bytes.
    #[default]
    Embed,
    /// Only a root of salted hashes. The service keeps no payload.
    Anchor,
    /// The payload's own bytes, in a blob if that is cheaper. Nodes keep a blob for only 18 days.
    Blob,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Embed => "embed",
            Self::Anchor => "anchor",
            Self::Blob => "blob",
        }
    }
}

impl std::str::FromStr for Mode {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Embed, Self::Anchor, Self::Blob]
            .into_iter()
            .find(|mode| mode.name() == name)
            .ok_or("unknown mode; use embed, anchor or blob")
    }
}

/// The part of a transaction that holds a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Carrier {
    Calldata,
    Blob,
    OpReturn,
    DataDrop,
}

/// One payload of a batch.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub data: Bytes,
}

impl Entry {
    pub fn plain(data: impl Into<Bytes>) -> Self {
        Self { kind: Kind::Plain, data: data.into() }
    }
}

// Payloads stay out of logs.
impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}({} bytes)", self.kind, self.data.len())
    }
}
