use futures::FutureExt;
use l1w_format::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn read(frames: &[Vec<u8>]) -> Result<Vec<Entry>, FormatError> {
    let mut assembler = Assembler::default();
    let mut entries = Vec::new();
    for frame in frames {
        if let Some(whole) = assembler.push(frame, ())? {
            entries.extend(decode(&whole.stream, None)?);
        }
    }
    Ok(entries)
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let data = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..300),
        prop::collection::vec(prop_oneof![Just(0), Just(0xFE), Just(0xFF), Just(1)], 1..300),
        "[a-c ]{1,400}".prop_map(String::into_bytes),
    ];
    let entry = (0..4u8, data)
        .prop_map(|(kind, data)| Entry { kind: kind.try_into().unwrap(), data: data.into() });
    prop::collection::vec(entry, 1..12)
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn frames_round_trip_in_any_order(entries in entries(), capacity in 8..2000usize, seed: u64) {
        let packed = pack(&entries, Packing::default()).unwrap();
        let mut frames = cut(&packed.stream, [7; 16], capacity);
        prop_assert!(frames.iter().all(|frame| frame.len() <= capacity + FRAME_OVERHEAD));
        if frames[0].len() > FRAME_OVERHEAD + 1 {
            let whole = frames.remove(0);
            let at = fastrand::Rng::with_seed(seed).usize(FRAME_OVERHEAD + 1..whole.len());
            frames.extend([0..at, at..whole.len()].map(|range| slice(&whole, [7; 16], range).unwrap()));
        }
        fastrand::Rng::with_seed(seed).shuffle(&mut frames);
        prop_assert_eq!(read(&frames).unwrap(), entries);
    }

    #[test]
    fn a_batch_of_several_fits_its_capacity(entries in entries(), capacity in 50..1500usize) {
        let packed = pack(&entries, Packing { capacity, ..Packing::default() }).unwrap();
        prop_assert!(packed.count == 1 || packed.stream.len() <= capacity);
        prop_assert_eq!(&decode(&packed.stream, None).unwrap(), &entries[..packed.count]);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_read_within_limits(entries in entries(), at: usize, byte: u8, cut_short: bool) {
        let mut frame = cut(&pack(&entries, Packing::default()).unwrap().stream, [0; 16], usize::MAX).remove(0);
        let at = at % frame.len();
        if cut_short { frame.truncate(at) } else { frame[at] = byte }
        let size: usize = read(&[frame]).unwrap_or_default().iter().map(|entry| entry.data.len()).sum();
        prop_assert!(size <= MAX_BODY_BYTES);
    }
}

fn goldens() -> Vec<(&'static str, Vec<Entry>, usize)> {
    let rows = |row: fn(usize) -> String, count| {
        (0..count).map(|n| Entry::plain(row(n))).collect::<Vec<_>>()
    };
    let mut modelled =
        rows(|n| format!(r#"{{"invoice":{},"total":{}}}"#, 100 + n, n * n * 7 % 90), 24);
    modelled.push(Entry { kind: Kind::ChangeEvent, data: vec![0xFE, 0xFF, 0].into() });
    let anchor = Entry { kind: Kind::AnchorRoot, data: vec![0xAB].into() };
    let prose =
        "The government of the international community provides information about development.";
    vec![
        ("none", vec![Entry::plain("hi"), anchor, Entry::plain("!")], usize::MAX),
        ("brotli", vec![Entry::plain(prose)], usize::MAX),
        ("ppmd", modelled, usize::MAX),
        ("parts", vec![Entry::plain("split me")], 6),
    ]
}

/// A name that golden.txt lacks is printed with its line.
fn golden(name: &str, written: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let line = include_str!("golden.txt").lines().find_map(|line| line.strip_prefix(name));
    let line = line.unwrap_or_else(|| {
        panic!("{name} {}", Vec::from_iter(written.iter().map(hex::encode)).join(" "))
    });
    line.split_whitespace().map(|frame| hex::decode(frame).unwrap()).collect()
}

/// Each line of golden.txt is a name and its frames. These bytes are on chains, so they must open
/// for ever; a change to what is written needs new lines beside the old.
#[test]
fn golden_frames_are_read_and_written() {
    for (name, entries, capacity) in goldens() {
        let written =
            cut(&pack(&entries, Packing::default()).unwrap().stream, [0x11; 16], capacity);
        let golden = golden(name, &written);
        assert_eq!(read(&golden).unwrap(), entries, "{name}");
        assert_eq!(written, golden, "{name}");
    }
}

#[test]
fn golden_frames_with_a_root_are_read_and_written() {
    let (root, payload) = ([0x22; 32], Entry::plain("split me"));
    let stream = pack(std::slice::from_ref(&payload), Packing::default()).unwrap().stream;
    let entries = [Entry { kind: Kind::AnchorRoot, data: root.to_vec().into() }, payload];
    for (name, stream, capacity) in
        [("root-alone", &[][..], 99), ("root-whole", &stream, 99), ("root-parts", &stream, 6)]
    {
        let written = cut_with_anchors(Some(root), stream, [0x11; 16], capacity);
        let (golden, mut assembler) = (golden(name, &written), Assembler::default());
        let whole =
            golden.iter().rev().find_map(|frame| assembler.push(frame, ()).unwrap()).unwrap();
        let mut library = Library::default();
        let read = library.open(&whole, place(1), async |_| Err(())).now_or_never().unwrap();
        assert_eq!(
            read.unwrap().unwrap(),
            entries[..1 + usize::from(!stream.is_empty())],
            "{name}"
        );
        assert_eq!(written, golden, "{name}");
    }
}

#[test]
fn only_the_first_slice_of_a_frame_keeps_its_root() {
    let frame = cut_with_anchors(Some([0x22; 32]), &[7; 300], [0x11; 16], 300).remove(0);
    let roots = [0..128, 128..frame.len()]
        .map(|range| Frame::parse(&slice(&frame, [0x11; 16], range).unwrap()).unwrap().0);
    assert_eq!(roots, [Some(Root::Anchors([0x22; 32])), None]);
}

fn in_blobs(entries: &[Entry]) -> (Vec<Vec<u8>>, anchor::Node) {
    let (root, _) = anchor::root_and_path(&blobs::leaves(entries), 0).unwrap();
    (blobs::fill(&pack(entries, Packing::default()).unwrap().stream), root)
}

/// The line holds the frame, and the blob without its closing zeros.
#[test]
fn a_golden_blob_is_read_and_written() {
    let event = Entry { kind: Kind::ChangeEvent, data: Vec::from_iter(0xC0..0xE8).into() };
    let entries = [Entry::plain("hi"), event, Entry::plain("!")];
    let (filled, root) = in_blobs(&entries);
    let used = filled[0].iter().rposition(|byte| *byte != 0).unwrap() + 1;
    let written = [frame_of_blobs(root), filled[0][..used].into()];
    let mut golden = golden("blob", &written);
    assert_eq!(golden, written);
    golden[1].resize(blobs::BLOB_BYTES, 0);
    let Ok((Some(Root::Blobs(root)), _)) = Frame::parse(&golden[0]) else { panic!() };
    assert_eq!(blobs::open(&golden[1..], root).unwrap(), entries);
}

#[test]
fn blobs_hold_any_stream_in_field_elements_and_only_the_roots_payloads_open() {
    for (length, count) in
        [(1, 1), (blobs::capacity(1), 1), (blobs::capacity(1) + 1, 2), (blobs::capacity(6), 6)]
    {
        let filled = blobs::fill(&vec![0xFF; length]);
        assert_eq!((filled.len(), blobs::count(length)), (count, count));
        assert!(filled.concat().iter().step_by(32).all(|byte| *byte == 0));
        assert!(blobs::stream_in(&filled).unwrap() == vec![0xFF; length]);
        assert!(blobs::stream_in(&filled[..count - 1]).is_err());
    }
    let [a, b, c] = ["a", "b", "c"].map(Entry::plain);
    let (_, root) = in_blobs(&[a.clone(), b.clone(), c.clone()]);
    let of_other_kind = Entry { kind: Kind::ChangeEvent, ..c.clone() };
    for lie in [vec![&a, &b], vec![&b, &a, &c], vec![&a, &b, &c, &c], vec![&a, &b, &of_other_kind]]
    {
        let (filled, _) = in_blobs(&Vec::from_iter(lie.into_iter().cloned()));
        assert!(blobs::open(&filled, root).is_err());
    }
}

#[test]
fn hostile_frames_are_refused_by_name() {
    let part = |offset: u8, total: u8, bytes: &str| {
        format!("4c31570101{}{offset:02x}{total:02x}{bytes}", "11".repeat(16))
    };
    let cases = [
        ("deadbeef".to_owned(), "not an L1 Writer frame"),
        ("4c3157".into(), "cut short"),
        ("4c315703".into(), "unknown format version 3"),
        ("4c3157010200".into(), "unknown frame form 2"),
        (format!("4c31570200{}", "22".repeat(31)), "cut short"),
        (format!("4c31570202{}", "22".repeat(33)), "bytes follow the root"),
        (
            part(1, 4, "00").replacen("0101", &format!("0201{}", "22".repeat(32)), 1),
            "other than the first",
        ),
        ("4c3157010063".into(), "unknown codec 99"),
        ("4c3157010000".into(), "cut short"),
        ("4c31570100000568".into(), "cut short"),
        ("4c315701000000070168".into(), "unknown payload kind 7"),
        ("4c3157010001ffffffff0f00".into(), "limit on size"),
        ("4c31570100010511".into(), "brotli window"),
        ("4c3157010002081f0100000000".into(), "the PPMd model"),
        ("4c31570100020810010100000000".into(), "does not decompress"),
        (part(3, 4, "0000"), "outside its batch"),
        (format!("{} {}", part(0, 4, "0000"), part(1, 4, "0000")), "overlaps"),
    ];
    for (frames, cause) in cases {
        let frames: Vec<_> = frames.split(' ').map(|frame| hex::decode(frame).unwrap()).collect();
        let error = read(&frames).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn parts_that_never_complete_are_given_up_in_fixed_memory() {
    let mut assembler = Assembler::default();
    let bytes = vec![1; 100_000];
    for n in 0..1000u128 {
        let frame =
            Frame::Part { id: n.to_be_bytes(), offset: 0, total: MAX_BODY_BYTES, bytes: &bytes };
        assert!(assembler.push(&frame.to_calldata(), n).unwrap().is_none());
    }
    assert_eq!(assembler.take_evicted().len(), 1000 - 256);
    assert_eq!(assembler.finish().len(), 256);
}

fn place(block: u64) -> Place {
    Place { block, position: 3 }
}

/// Opens the last of `frames`, which are in blocks 1, 2 and so on, as a reader that has seen none.
fn open_last(frames: &[Vec<u8>]) -> Result<Vec<Entry>, FormatError> {
    let whole = Assembler::default().push(frames.last().unwrap(), ())?.unwrap();
    let fetch = async |at: Place| {
        let frame = frames.get((at.block as usize).wrapping_sub(1)).filter(|_| at.position == 3);
        Ok::<_, ()>(frame.map(|frame| frame.clone().into()))
    };
    Library::default()
        .open(&whole, place(frames.len() as u64), fetch)
        .now_or_never()
        .unwrap()
        .unwrap()
}

/// Each batch refers to the one before it, and so to all.
fn chain_of(batches: &[Vec<Entry>]) -> Vec<Vec<u8>> {
    let frame = |(block, entries): (usize, &Vec<Entry>)| {
        let context = Context {
            references: vec![place(block as u64)],
            bodies: batches[..block].iter().map(|batch| lay_out(batch)).collect(),
        };
        let packed = pack(
            entries,
            Packing {
                context: (block > 0).then_some(&context),
                order: Some(8),
                ..Packing::default()
            },
        )
        .unwrap();
        assert_eq!(&decode(&packed.stream, Some(&context)).unwrap(), entries);
        Frame::Whole(&packed.stream).to_calldata()
    };
    batches.iter().enumerate().map(frame).collect()
}

fn alike(count: usize) -> Vec<Vec<Entry>> {
    (0..count)
        .map(|n| vec![Entry::plain(format!("qzv7-kx91-wmd4-pfj8-htb2-ycr6-lsn0-gae5 number {n}"))])
        .collect()
}

proptest! {
    #![proptest_config(Config { cases: 50, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn batches_round_trip_through_their_context(mut batches in prop::collection::vec(entries(), 1..5)) {
        for (batch, shared) in batches.iter_mut().zip(alike(5)) {
            batch.extend(shared);
        }
        // One that did not gain from its context breaks the chain of references.
        let frames = chain_of(&batches);
        prop_assume!(frames[1..].iter().all(|frame| frame[5] == 3));
        prop_assert_eq!(&open_last(&frames).unwrap(), batches.last().unwrap());
    }
}

#[test]
fn golden_frames_with_context_are_read_and_written() {
    let written = chain_of(&alike(3));
    assert_eq!(open_last(&golden("primed", &written)).unwrap(), alike(3)[2]);
    assert_eq!(written, golden("primed", &written));
}

#[test]
fn a_context_past_the_limits_or_outside_the_senders_batches_is_refused() {
    let frames = chain_of(&alike(MAX_CONTEXT_BATCHES + 2));
    assert!(open_last(&frames[..=MAX_CONTEXT_BATCHES]).is_ok());
    assert_eq!(open_last(&frames), Err(FormatError::TooLarge("references")));
    assert!(open_last(&frames[1..2]).unwrap_err().to_string().contains("not before its own"));
    assert!(
        open_last(&[b"foreign".to_vec(), frames[1].clone()])
            .unwrap_err()
            .to_string()
            .contains("not a whole batch")
    );

    let large = vec![Entry::plain(vec![b'a'; 3 << 20])];
    let large = Frame::Whole(
        &pack(&large, Packing { order: Some(8), ..Packing::default() }).unwrap().stream,
    )
    .to_calldata();
    let context =
        Context { references: vec![place(1), place(2)], bodies: vec![lay_out(&alike(1)[0])] };
    let primed =
        pack(&alike(1)[0], Packing { context: Some(&context), ..Packing::default() }).unwrap();
    let frames = [large.clone(), large, Frame::Whole(&primed.stream).to_calldata()];
    assert_eq!(open_last(&frames), Err(FormatError::TooLarge("context")));
}

#[test]
fn a_stream_that_was_decoded_ahead_vouches_for_no_other() {
    let mut random = fastrand::Rng::with_seed(1);
    let entries = Vec::from_iter((0..1_000).map(|_| Entry::plain(random.u128(..).to_string())));
    let context = Context { references: vec![place(1)], bodies: vec![lay_out(&entries)] };
    let packing = Packing { context: Some(&context), ..Packing::default() };
    let packed = Draft::new(&entries, packing).unwrap().cheapest_to_read_back().unwrap();
    assert!(lay_out(&entries).len() > 16 << 10 && packed.alone.is_some());
    assert_eq!(packed.stream, pack(&entries, packing).unwrap().stream);
    assert_eq!(packed.read_back(&packed.stream).unwrap(), entries);
    let mut damaged = packed.stream.clone();
    damaged[packed.stream.len() / 2] ^= 1;
    assert_ne!(packed.read_back(&damaged), Ok(entries));
}

#[test]
fn each_leaf_of_a_tree_of_any_size_has_its_own_way_to_one_root() {
    use l1w_format::anchor::{Sibling, leaf, root_and_path, root_by};
    for count in 1..40 {
        let leaves: Vec<_> = (0..count).map(|number| leaf(&[9; 32], &[number; 32])).collect();
        let root = root_and_path(&leaves, 0).unwrap().0;
        assert_eq!(anchor::roots_of_prefixes(&leaves).last(), Some(&root));
        for place in 0..leaves.len() {
            let path = root_and_path(&leaves, place).unwrap().1;
            let fitting =
                leaves.iter().enumerate().filter(|(_, leaf)| root_by(**leaf, &path) == root);
            assert!(fitting.map(|(place, _)| place).eq([place]) && path.len() <= 6);
        }
    }
    assert_ne!(leaf(&[1; 32], &[2; 32]), root_by([1; 32], &[Sibling::Right([2; 32])]));
}

#[test]
fn a_receipt_of_version_1_is_borne_out_by_a_root_and_not_by_plain_bytes() {
    let receipt: l1w_format::receipt::Receipt =
        serde_json::from_str(include_str!("receipt.json")).unwrap();
    let root = bytes::Bytes::from(
        hex::decode("682591154680753c1dbbff160c1473204cea7bd2380d8fc8e4d7b690b2d215bd").unwrap(),
    );
    assert!(receipt.is_borne_out_by(&[Entry { kind: Kind::AnchorRoot, data: root.clone() }]));
    assert!(!receipt.is_borne_out_by(&[Entry::plain(root)]));
}
