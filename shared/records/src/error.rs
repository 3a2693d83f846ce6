/// A failure on the writing side. All are safe to retry, and none holds a payload, key or URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the store failed: {0}")]
    Store(String),
    #[error("no node answered: {0}")]
    Nodes(String),
    #[error("the signer failed: {0}")]
    Signer(String),
    #[error("stored data is inconsistent: {0}")]
    Corrupt(String),
    #[error("settings: {0}")]
    Settings(String),
    /// An operator asked for something that is not safe now.
    #[error("{0}")]
    Refused(String),
    /// Someone else did this step first, and carries the work on.
    #[error("another caller got there first")]
    Overtaken,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<l1w_format::FormatError> for Error {
    fn from(error: l1w_format::FormatError) -> Self {
        Self::Corrupt(error.to_string())
    }
}

impl From<l1w_chain::Error> for Error {
    fn from(error: l1w_chain::Error) -> Self {
        match error {
            l1w_chain::Error::Nodes(why) | l1w_chain::Error::NotOnChain(why) => Self::Nodes(why),
            l1w_chain::Error::NotAnAddress(_) => Self::Corrupt(error.to_string()),
        }
    }
}
