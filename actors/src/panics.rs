//! What a panic does.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    process,
};

use anyhow::{Result, anyhow};

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// actix would carry on without an actor that panicked. The log makes it safe to stop anywhere.
pub fn end_process_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        // rayon hands a panic to whoever gave it the work, and the node gives it none unguarded.
        if IS_GUARDED.get() || rayon::current_thread_index().is_some() {
            return;
        }
        // That is how sled meets most damage to its file.
        if panic.location().is_some_and(|location| location.file().contains("/sled-")) {
            eprintln!("error: the log's store is damaged; `regnal restore --data DIR` mends it");
        }
        process::exit(2);
    }));
}

/// `None` after a panic. Whatever `work` was changing must then be thrown away.
pub(crate) fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome.ok()
}

/// A damaged dataset can make a library panic, and would do so again after every restart.
pub(crate) fn reading_datasets<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    guarded(work).unwrap_or_else(|| Err(anyhow!("a dataset's file makes its reader panic; replace it")))
}
