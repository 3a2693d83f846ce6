//! `tests/released` has a whole stack of format 2 on Ethereum. This is what that lacks: a lane on Bitcoin.

use l1w_sender::{Batch, Carries, CoinLock, LaneRecord, format3};

const LANE: &str = r#"{
    "id": {"chain_id": 4206867930, "sender": "bcrt1qlane"}, "next_nonce": 4, "passed_over": [],
    "clear_block": 0, "audited_block": 0, "stranger": null,
    "purse": {
        "block": [9, "b9"], "coins": [{"id": "c:0", "value": 90000, "from_block": 2}], "unknown_frames": [],
        "holds": [{"nonce": 3, "coins": ["c:0"], "prelude": ["p", "p:1"], "prelude_is_final": false, "frame": "DIGEST", "decided_by": null}]
    },
    "ledger": {"day": 1, "spent": 700, "reserved": 5000},
    "memory": {"generation": 2, "members": [], "paid": 1, "unaided": 2, "regret": 3, "batches": 4, "order": null},
    "open": [], "unsigned": 0, "shrunk": [9000, 86400000], "last_seal": [86400000, "worker"],
    "last_sealed": "00000000-0000-0000-0000-000000000001", "last_final": null, "retired": false,
    "halt": {"after_block": 0, "from_nonce": 4, "lost_nonces": [], "fence": 4, "fenced_at": 11}
}"#;

const BATCH: &str = r#"{
    "id": "00000000-0000-0000-0000-000000000001", "lane": {"chain_id": 4206867930, "sender": "bcrt1qlane"},
    "opened_at": 1, "phase": "sealed", "candidates": 1, "candidate_bytes": 18000, "excluded": [],
    "wasted": {"gas": 0, "fee": 0}, "offer": null, "anchors": null, "gas_unbatched": 1,
    "moments": {"oldest_job": 1, "sealed": 2, "mined": null, "confirmed": null},
    "parts": [{"cargo": {"frame": {"digest": "DIGEST", "size": 18000}}, "progress": {"live": {
        "nonce": 3, "clear_block": 8, "sent": true, "mined": null,
        "stake": {
            "coins": [{"id": "c:0", "value": 90000, "from_block": 2}], "spare": 80000, "splits": false,
            "prelude_outputs": 1, "prelude": {"hash": "p", "change": "p:1", "signed": "02"}
        },
        "newest": {"envelope": ENVELOPE, "signed": {"hash": "e", "signature": "03"}, "displaces": true, "worst_cost": 900, "signed_at_block": 11},
        "earlier": [{"envelope": ENVELOPE, "signed": {"hash": "r", "signature": ""}, "displaces": false, "worst_cost": 5000, "signed_at_block": 10}]
    }}}]
}"#;

fn parse<T: serde::de::DeserializeOwned>(doc: &str) -> T {
    let envelope = r#"{"nonce": 3, "gas_limit": 150, "fees": {"max_fee": 2001, "tip": 1}}"#;
    serde_json::from_str(&doc.replace("DIGEST", &"ab".repeat(32)).replace("ENVELOPE", envelope))
        .unwrap()
}

#[test]
fn a_bitcoin_lane_of_format_2_keeps_its_coins_its_attempts_and_its_recovery() {
    let lane = LaneRecord::from(parse::<format3::LaneRecord>(LANE));
    let batch = Batch::from(parse::<format3::Batch>(BATCH));
    let (_, send) = batch.part_on(3).unwrap();
    assert_eq!(lane.coins().unwrap().lock_of(3), CoinLock::of(send).as_ref());
    assert_eq!(
        Vec::from_iter(send.attempts().map(|it| it.carries)),
        [Carries::Nothing, Carries::All]
    );
    assert_eq!(batch.summary().unwrap().reserved, 5_000);
    assert_eq!((lane.spending.today(86_400_000), lane.sizing.limit(86_400_000)), (700, 9_000));
    assert!(lane.index_check.recent.contains(&batch.id));
    assert_eq!(lane.halt.as_ref().unwrap().recovery_began_at, Some(11));

    assert_eq!(parse::<LaneRecord>(&serde_json::to_string(&lane).unwrap()), lane);
    assert_eq!(parse::<Batch>(&serde_json::to_string(&batch).unwrap()), batch);
}
