/// Why bytes could not be read as, or written in, the on-chain format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("not an L1 Writer frame")]
    NotAFrame,
    #[error("unknown {0} {1}: a newer l1w may read it")]
    Unknown(&'static str, u8),
    #[error("the batch refers to earlier ones, which were not given")]
    NeedsContext,
    #[error("its payloads are in blobs")]
    NeedsBlobs,
    #[error("the frame is cut short")]
    Truncated,
    #[error("the batch is past the format's limit on {0}")]
    TooLarge(&'static str),
    #[error("the frame is damaged: {0}")]
    Damaged(&'static str),
}
