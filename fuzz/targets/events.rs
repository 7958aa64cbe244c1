//! A stranger's log: a file of events, through the decoder, the fold and the audit.

#![no_main]

use regnal_events::{Event, Rulebook, audit::Auditor, codec, follow::Follow, gas::Gas};
use regnal_storage::Batch;

fn audit<R: Rulebook>(batch: &Batch) {
    let mut events = batch.iter().filter_map(|bytes| Some((codec::decode::<Event<R>>(bytes).ok()?, bytes)));
    let Some(mut auditor) = events.next().and_then(|(genesis, _)| Auditor::new(genesis).ok()) else { return };
    for (event, bytes) in events {
        let state = auditor.state();
        state.tell(&event, &ToString::to_string);
        if let Some(fact) = event.fact() {
            state
                .rulebook()
                .evidence(fact)
                .iter()
                .for_each(|sealed| _ = state.rulebook().verify(fact, sealed, bytes, bytes));
        }
        auditor.check(&event);
    }
    let state = auditor.finish().state;
    std::hint::black_box((state.owed(), state.alarms(), state.is_idle(), state.wakes_at()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Gas::samples(bytes);
    if let Some(batch) = Batch::from_bytes(bytes.into()) {
        audit::<Gas>(&batch);
        audit::<Follow>(&batch);
    }
});
