//! Every client's answers to a transaction, sorted in one place.

use l1w_rpc::{NodeError, NodeResult, TransportError};
use l1w_sender::SendOutcome::{self, *};

/// In lower case. The first match wins, so "already known" comes before anything that a longer
/// message might also hold.
const PHRASES: &[(SendOutcome, &[&str])] = &[
    (Taken, &["already known", "alreadyknown", "already imported", "existing txn with same hash"]),
    (NonceUsed, &["nonce too low", "oldnonce"]),
    (OtherSort, &["already reserved", "type conflict", "conflictingtype", "with a non-blob"]),
    (
        InsufficientFunds,
        &["insufficient funds", "insufficientfunds", "exceeds account balance", "enough funds"],
    ),
    (
        TooLarge,
        &[
            "oversized data",
            "transaction too large",
            "rlp too big",
            "too many blobs",
            "number of blobs exceeded",
            "exceeds the configured cap",
            "exceeds block gas limit",
            "gas limit too high",
            "gas limit cap exceeded",
            "fee cap exceeded",
            "exceeds max transaction gas",
            "exceeds maximum per-transaction gas",
            "gas limit reached",
        ],
    ),
    (
        GasTooLow,
        &[
            "intrinsic gas",
            "intrinsicgas",
            "floor data gas",
            "gas floor",
            "gasfloor",
            "requires at least",
        ],
    ),
    (
        Underpriced,
        &[
            "underpriced",
            "replacementnotallowed",
            "could not replace",
            "less than block base fee",
            "below current base fee",
            "too low for the next block",
            "below minimum",
            "below configured minimum",
            "fee too low",
            "feetoolow",
            "pool is full",
        ],
    ),
];

/// A node's refusal of a transaction is an answer, not a failure.
pub fn as_outcome<T>(answer: NodeResult<T>) -> NodeResult<Result<T, SendOutcome>> {
    match answer {
        Ok(value) => Ok(Ok(value)),
        Err(NodeError::Refused { message, .. }) => Ok(Err(classify(&message))),
        Err(NodeError::Transport(TransportError::TooLarge)) => Ok(Err(TooLarge)),
        Err(error) => Err(error),
    }
}

fn classify(message: &str) -> SendOutcome {
    let message = message.to_lowercase();
    // Besu and Hardhat; geth's "unknown transaction type" holds the same words.
    if message.starts_with("known transaction") {
        return Taken;
    }
    let matches = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    PHRASES.iter().find(|(_, phrases)| matches(phrases)).map_or(Unknown, |(outcome, _)| *outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_clients_wording_is_recognised() {
        let cases = [
            ("already known", Taken),
            ("AlreadyKnown", Taken),
            ("Known transaction: 0xabc", Taken),
            ("existing txn with same hash", Taken),
            ("transaction already imported", Taken),
            ("nonce too low: next nonce 5, tx nonce 4", NonceUsed),
            ("OldNonce, Current nonce: 5", NonceUsed),
            ("replacement transaction underpriced", Underpriced),
            ("ReplacementNotAllowed", Underpriced),
            ("could not replace existing tx", Underpriced),
            ("max fee per gas less than block base fee", Underpriced),
            ("Gas price below current base fee", Underpriced),
            ("Transaction maxFeePerGas (1) is too low for the next block", Underpriced),
            ("FeeTooLowToCompete", Underpriced),
            ("transaction gas price below minimum: gas tip cap 1, minimum needed 2", Underpriced),
            ("transaction priority fee below minimum required priority fee 2", Underpriced),
            ("Gas price below configured minimum gas price", Underpriced),
            ("Transaction gas limit cap exceeded", TooLarge),
            ("Transaction fee cap exceeded", TooLarge),
            ("exceeds max transaction gas limit", TooLarge),
            ("exceeds maximum per-transaction gas limit", TooLarge),
            ("gas limit reached", TooLarge),
            ("txpool is full", Underpriced),
            ("pending sub-pool is full", Underpriced),
            ("insufficient funds for gas * price + value", InsufficientFunds),
            ("InsufficientFunds, Balance is 0", InsufficientFunds),
            ("Upfront cost exceeds account balance", InsufficientFunds),
            ("Sender doesn't have enough funds to send tx", InsufficientFunds),
            ("oversized data: transaction size 131073", TooLarge),
            ("transaction too large", TooLarge),
            ("rlp too big", TooLarge),
            (
                "tx fee (5300000000000000 wei) exceeds the configured cap (3000000000000000 wei)",
                TooLarge,
            ),
            ("exceeds block gas limit", TooLarge),
            ("transaction gas limit too high", TooLarge),
            ("insufficient gas for floor data gas cost", GasTooLow),
            ("intrinsic gas too low", GasTooLow),
            ("Intrinsic gas exceeds gas limit", GasTooLow),
            ("intrinsic gas too high -- GasFloorMoreThanGasLimit", GasTooLow),
            ("Transaction requires gas floor of 21400", GasTooLow),
            ("unknown transaction type", Unknown),
            ("address already reserved", OtherSort),
            ("pending transaction type conflict", OtherSort),
            ("PendingTxsOfConflictingType", OtherSort),
            ("can't replace blob-txn with a non-blob-txn", OtherSort),
            ("max number of blobs exceeded", TooLarge),
            ("", Unknown),
        ];
        for (message, outcome) in cases {
            assert_eq!(classify(message), outcome, "{message}");
        }
    }
}
