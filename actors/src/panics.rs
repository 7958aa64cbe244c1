//! What a panic does.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    process,
};

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// actix would carry on without an actor that panicked. The log makes it safe to stop anywhere.
pub fn end_process_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !IS_GUARDED.get() {
            process::exit(2);
        }
    }));
}

/// `None` after a panic. Whatever `work` was changing must then be thrown away.
pub(crate) fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome.ok()
}
