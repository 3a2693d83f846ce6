//! Fixed bounds, and the relations between them.

pub const MAX_PAYLOAD_BYTES: usize = 256 << 10;
pub const MAX_KEY_BYTES: usize = 512;
pub const MAX_REQUEST_ITEMS: usize = 1_000;
pub const MAX_REQUEST_BYTES: usize = 4 << 20;

/// A larger lone payload is stored apart from its request, whose every update is billed by its size.
pub const MAX_INLINE_BYTES: usize = 512;

/// Reading one job reads the page of items that it is on. This is part of the stored format.
pub const ITEMS_PER_PAGE: usize = 50;

/// How many index partitions a network's unclaimed jobs are spread over.
pub const SHARDS: usize = 16;

pub const MAX_BATCH_JOBS: usize = 10_000;
/// Each is claimed by a write of its own.
pub const MAX_BATCH_REQUESTS: usize = 5_000;
pub const MAX_BATCH_BYTES: usize = 2 << 20;
/// Records that compress well need more than that to fill a blob.
pub const MAX_BLOB_BATCH_BYTES: usize = 7 << 19;

const _: () = assert!(MAX_BATCH_BYTES <= MAX_BLOB_BATCH_BYTES);
const _: () = assert!(MAX_PAYLOAD_BYTES <= MAX_BATCH_BYTES);
const _: () = assert!(MAX_BLOB_BATCH_BYTES + 3 * MAX_BATCH_JOBS <= l1w_format::MAX_BODY_BYTES);
const _: () = assert!(MAX_BATCH_JOBS <= l1w_format::MAX_ENTRIES);
// The leaves of a batch of anchors fit one blob.
const _: () = assert!(32 * MAX_BATCH_JOBS <= l1w_records::BLOB_BYTES);
