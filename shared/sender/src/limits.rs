//! Fixed bounds on what a lane sends.

use std::time::Duration;

/// Unmined transactions on one lane; geth guarantees an account this many pool slots.
pub const MAX_IN_FLIGHT: u64 = 16;

/// How long an open batch, or a new job, is left to whoever is at work on it.
pub const GRACE: Duration = Duration::from_secs(3);

/// A transaction's own cost is at most a sixteenth of this much data's. Parts are cut smaller than
/// this only when nodes refuse them, never to fit the budget.
pub const ECONOMICAL_PART_BYTES: usize = 8 << 10;

/// No part is cut smaller, whatever nodes refuse. A transaction's envelope is as large.
pub const SMALLEST_PART_BYTES: usize = 128;

/// A batch's parts; those of them that are signed and not yet final; and the attempts of those that have
/// been replaced. Within these bounds, the batch's record fits the 400 KB of one DynamoDB item.
pub const MAX_PARTS: usize = 512;
pub const MAX_SIGNED_PARTS: usize = 128;
pub const MAX_REPLACED_ATTEMPTS: usize = 240;

const _: () = assert!(SMALLEST_PART_BYTES > l1w_format::FRAME_OVERHEAD);
const _: () = assert!(MAX_PARTS <= l1w_format::MAX_PARTS);
