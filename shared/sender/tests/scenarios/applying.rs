use l1w_sender::Conflict::*;
use l1w_sender::{BatchEvent, Carries, Content, Event, Lane, Outcome, Restore, apply};

use crate::scene::*;

#[test]
fn an_event_that_no_longer_fits_is_refused_and_changes_nothing() {
    let halted = |scene: Scene| scene.after(Event::Halted { after_block: None, lost_nonce: None });
    let second_part = || Scene::sent(200).with_batch(OTHER_BATCH, 200);
    let lost = BatchEvent::Settled(NONCE, Outcome::Lost { to_unknown_frame: false, forfeit: 0 });
    let three_signed = (3..5).fold(Scene::sent(200), |scene, id| {
        let (id, nonce) =
            (l1w_sender::BatchId(uuid::Uuid::from_u128(id)), scene.lane.record.next_nonce);
        scene.with_batch(id, 200).after(signing(id, nonce, 200))
    });
    let table = [
        ("a part is signed twice", Scene::sent(200), signing(BATCH, NONCE + 1, 200), BatchMovedOn),
        ("a nonce is taken twice", second_part(), signing(OTHER_BATCH, NONCE, 200), LaneMovedOn),
        ("a nonce is skipped", second_part(), signing(OTHER_BATCH, NONCE + 2, 200), LaneMovedOn),
        (
            "a halted lane signs a frame",
            halted(Scene::sealed(200)),
            signing(BATCH, NONCE, 200),
            Closed,
        ),
        (
            "new work takes the budget's last quarter",
            three_signed.with_batch(OTHER_BATCH, 200),
            signing(OTHER_BATCH, NONCE + 3, 200),
            OverBudget,
        ),
        (
            "a second batch is opened",
            Scene::idle().with_open_batch(),
            Scene::idle().opening(BATCH),
            LaneMovedOn,
        ),
        (
            "a retired lane opens a batch",
            Scene::idle().after(Event::Retired),
            Scene::idle().opening(BATCH),
            Closed,
        ),
        ("a busy lane retires", Scene::sent(200), Event::Retired, LaneMovedOn),
        (
            "an unsigned part is settled",
            Scene::sealed(200),
            Event::Batch(BATCH, lost),
            BatchMovedOn,
        ),
        (
            "a batch is confirmed before it is final",
            Scene::sent(200),
            Event::Batch(BATCH, BatchEvent::Confirmed),
            BatchMovedOn,
        ),
        (
            "a batch is reopened while a part may land",
            halted(Scene::sent(200)),
            Event::Batch(BATCH, BatchEvent::Reopened),
            BatchMovedOn,
        ),
    ];
    for (name, mut scene, event, conflict) in table {
        let before = scene.lane.clone();
        assert_eq!(apply(&mut scene.lane, &event, scene.now), Err(conflict), "{name}");
        assert_eq!(scene.lane, before, "{name}");
    }
}

#[test]
fn what_did_not_land_of_a_part_is_unsigned_again_and_its_reservation_is_released() {
    let landed = |carries| Outcome::Landed(mined("first", HEAD), carries);
    // Each part's size and whether it is final, and what the lane has spent.
    let table = [
        (landed(Carries::All), vec![(9_000, true)], 110),
        (landed(Carries::First(2_000)), vec![(2_000, true), (7_000, false)], 110),
        (landed(Carries::Nothing), vec![(9_000, false)], 110),
        (Outcome::Lost { to_unknown_frame: false, forfeit: 3 }, vec![(9_000, false)], 3),
    ];
    for (outcome, parts, spent) in table {
        assert_eq!(Scene::sent(9_000).lane.reserved(), 210);
        let Scene { lane, now, .. } = Scene::sent(9_000).settled(outcome.clone());
        let found = lane.batch(BATCH).unwrap().parts().iter().map(|part| match &part.content {
            Content::Frame(frame) => (frame.bytes(), part.finalized().is_some()),
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(found), parts, "{outcome:?}");
        assert_eq!((lane.record.spending.today(now), lane.reserved()), (spent, 0));
        assert!(lane.is_consistent());
    }
}

#[test]
fn a_restore_that_holds_half_of_a_signing_is_mended() {
    let (before, after) = (Scene::sealed(200).lane, Scene::sent(200).lane);
    let table = [
        ("only the batch", &before, &after, vec![], 210),
        ("only the lane", &after, &before, vec![NONCE], 0),
    ];
    for (name, with_record, with_batch, lost_nonces, reserved) in table {
        let mut lane =
            Lane::new(with_record.record.clone(), Default::default(), with_batch.batches.clone());
        assert!(!lane.is_consistent(), "{name}");
        let restore =
            Restore { table: "new".into(), final_nonce: NONCE, lately_confirmed: Vec::new() };
        apply(&mut lane, &Event::Reindexed(Some(restore)), 0).unwrap();
        let halt = lane.record.halt.clone().unwrap();
        assert_eq!((lane.is_consistent(), lane.reserved()), (true, reserved), "{name}");
        assert_eq!(
            (halt.from_nonce, Vec::from_iter(halt.lost_nonces)),
            (NONCE + 1, lost_nonces),
            "{name}"
        );
    }
}
