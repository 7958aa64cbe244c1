//! Checking refusals against the packages that were refused.

use std::path::Path;

use regnal_audit::Report;
use regnal_engine::{Package, package};
use regnal_events::{
    audit::{Finding, Note},
    gas::{Fetched, Inspection},
};

use super::{fetch::Fetcher, recorded::Refusal};

pub fn check(fetcher: &Fetcher, report: &mut Report) {
    let mut unavailable = 0;
    for Refusal { event, block, job, fetched } in &fetcher.recorded.refusals {
        let (submission, commitment) = (job.submission, &job.commitment);
        let Ok(download) = fetcher.download(job) else {
            unavailable += 1;
            continue;
        };
        if !commitment.binds(&download.file_hash, &submission.hotkey) {
            // That agrees with a record of finding nothing, or something else, and says nothing of the rest.
            unavailable += u64::from(
                matches!(fetched, Fetched::Found { file_hash, .. } if commitment.binds(file_hash, &submission.hotkey)),
            );
            continue;
        }
        report.counts.refusals += 1;
        if Package::inspect(download.path(), &package::label(Path::new(&commitment.key)), &job.limits).is_err() {
            continue;
        }
        let note = |text| Note { event: *event, block: *block, kind: "refusal", text, gained: Vec::new() };
        match fetched {
            Fetched::Found { file_hash, inspection: Inspection::Broken(reason) }
                if *file_hash == download.file_hash =>
            {
                let problem = format!("the package of {submission} is recorded as broken ({reason}), but it is sound");
                report.findings.push(Finding::at(*event, *block, problem));
            }
            Fetched::Found { file_hash, .. } if *file_hash == download.file_hash => {
                report
                    .notes
                    .push(note(format!("The package of {submission} was deferred, and this release can run it")));
            }
            // Nobody can prove what a server held at the time.
            _ => report.notes.push(note(format!(
                "The package of {submission} is recorded as absent or another file, and is now there and sound"
            ))),
        }
    }
    if unavailable > 0 {
        report.not_checked.push(format!("{unavailable} refusals, whose packages cannot be fetched"));
    }
}
