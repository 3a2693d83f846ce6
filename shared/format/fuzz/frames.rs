#![no_main]

use futures::FutureExt;
use l1w_format::{Assembler, Library, MAX_BODY_BYTES, Place};

// The input is one transaction a block, with 0xA5 between them.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let frames: Vec<&[u8]> = input.split(|byte| *byte == 0xA5).take(8).collect();
    let (mut assembler, mut library) = (Assembler::default(), Library::default());
    let fetch = async |place: Place| {
        let frame = frames.get((place.block as usize).wrapping_sub(1));
        Ok::<_, ()>(frame.map(|frame| frame.to_vec().into()))
    };
    for (block, frame) in (1..).zip(&frames) {
        let Ok(Some(whole)) = assembler.push(frame, ()) else { continue };
        let place = Place { block, position: 3 };
        let opened = library.open(&whole, place, fetch);
        if let Some(Ok(Ok(entries))) = opened.now_or_never() {
            assert!(entries.iter().map(|entry| entry.data.len()).sum::<usize>() <= MAX_BODY_BYTES);
        }
    }
});
