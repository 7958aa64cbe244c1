//! Rebuilding a data directory's store and export from the longest sound copy of its events.

use std::{
    fs,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
};

use regnal_events::Rulebook;

use crate::{
    At, Checkpoint, DataDir, Error, Frontier, History, Log, Notary, Result, Source, Store, durable,
    export::{self, Export, Writer},
    head::Head,
    read,
    replay::rulebook_of,
    roots_at,
};

pub struct Mending<'a> {
    data: &'a DataDir,
    /// Each of these is sound, with all its events.
    export: Option<Export>,
    store: Option<(Store, Checkpoint)>,
    published: Option<&'a History>,
    /// How long the log is known to have been.
    claims: Vec<Checkpoint>,
}

fn verify(source: &dyn Source) -> Result<Checkpoint> {
    Ok(read(source, Frontier::default(), None, |_, _| Ok(()))?.checkpoint())
}

/// `None` for damage. Any other failure could pass, and must not get a sound copy replaced.
fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.is_damage() { Ok(None) } else { Err(error) })
}

impl<'a> Mending<'a> {
    /// Loses nothing.
    pub fn survey(data: &'a DataDir, published: Option<&'a History>) -> Result<Self> {
        drop(data.lock()?);
        published.map(|published| verify(&published.export)).transpose()?;
        let export = unless_damaged(Export::open(&data.export()).and_then(|export| verify(&export).map(|_| export)))?;
        let head = match Head::open(&data.head()) {
            Ok(head) => Some(head.checkpoint()),
            Err(error) if data.head().exists() && !error.is_damage() => return Err(error),
            // With an empty one, a store that is sound can still be read.
            Err(_) => data.sled().exists().then(|| Head::create(&data.head())).transpose().map(|_| None)?,
        };
        let signed = Export::attested_in(&data.export()).ok().map(|attested| attested.checkpoint);

        // Damage can make sled panic or hang, so it is opened only if it may have more than the export.
        let is_export_whole =
            head.zip(export.as_ref()).is_some_and(|(head, export)| (1..=export.checkpoint().size).contains(&head.size));
        let may_be_longer = data.sled().exists() && !is_export_whole;
        let open =
            || unless_damaged(Store::open(data).and_then(|store| verify(&store).map(|checkpoint| (store, checkpoint))));
        let store = if may_be_longer { catch_unwind(AssertUnwindSafe(open)).unwrap_or(Ok(None))? } else { None };

        let mending = Self { data, export, store, published, claims: head.into_iter().chain(signed).collect() };
        let (best, _) = mending.best()?;
        let known: Vec<_> =
            mending.copies().map(|(_, checkpoint)| checkpoint).chain(mending.claims.iter().copied()).collect();
        let roots = roots_at(best, &known.iter().map(|checkpoint| checkpoint.size).collect())?;
        if known.iter().any(|checkpoint| roots.get(&checkpoint.size).is_some_and(|root| *root != checkpoint.root)) {
            return Err(Error::Damaged(
                "these copies are of different histories, and only you can say which is right".into(),
            ));
        }
        Ok(mending)
    }

    /// Of two that are as long, the later is the better.
    fn copies(&self) -> impl Iterator<Item = (&dyn Source, Checkpoint)> {
        let exports = self.published.map(|published| &published.export).into_iter().chain(&self.export);
        let store = self.store.iter().map(|(store, checkpoint)| (store as &dyn Source, *checkpoint));
        exports.map(|export| (export as &dyn Source, export.checkpoint())).chain(store)
    }

    fn best(&self) -> Result<(&dyn Source, Checkpoint)> {
        let none = || {
            Error::Damaged(
                "neither its store nor its export is sound; name a published copy of the export, or restore a backup"
                    .into(),
            )
        };
        self.copies().max_by_key(|(_, checkpoint)| checkpoint.size).ok_or_else(none)
    }

    pub fn size(&self) -> u64 {
        self.best().map_or(0, |(_, checkpoint)| checkpoint.size)
    }

    pub fn rulebook(&self) -> Result<String> {
        rulebook_of(self.best()?.0)
    }

    /// Whether another copy has more than any that is sound here, and more than is known of here.
    pub fn adds_events(&self) -> bool {
        let own =
            self.export.iter().map(Export::checkpoint).chain(self.store.iter().map(|(_, checkpoint)| *checkpoint));
        self.size() > own.map(|checkpoint| checkpoint.size).fold(self.claimed_size(), u64::max)
    }

    /// The length that the log is known to have had.
    pub fn claimed_size(&self) -> u64 {
        self.claims.iter().map(|claim| claim.size).max().unwrap_or(0)
    }

    /// Gives the folder into which it moved what it replaced. The export is mended first, since a
    /// store that is behind it does not start, so a crash here loses nothing.
    pub fn mend<R: Rulebook>(self, notary: &Notary) -> Result<Option<PathBuf>> {
        let (size, data, dir) = (self.size(), self.data, self.data.export());
        let aside = (1..)
            .map(|number| data.root().join(format!("replaced-{number}")))
            .find(|path| !path.exists())
            .unwrap_or_default();
        let set_aside = |paths: [PathBuf; 3]| {
            paths.iter().filter(|path| path.exists()).try_for_each(|path| {
                durable::create_dir(&aside)?;
                fs::rename(path, aside.join(path.file_name().unwrap_or_default())).at(path)
            })
        };
        let identity = Export::identity_in(&dir).unwrap_or_else(|_| notary.identity().clone());
        if self.export.is_none() {
            set_aside(["checkpoint", "events", "identity"].map(|name| dir.join(name)))?;
        }
        if let Some((store, checkpoint)) = self.store.filter(|(_, checkpoint)| checkpoint.size == size) {
            let (log, _) = Log::resume::<R>(store)?;
            debug_assert_eq!(log.source().checkpoint(), checkpoint);
            Writer::open(&dir, &identity)?.catch_up(log.source(), notary)?;
            return Ok(aside.exists().then_some(aside));
        }
        if let Some(published) = self.published.filter(|published| published.attested().checkpoint.size == size) {
            export::salvage::<R>(published, &dir)?;
        }

        set_aside([data.snapshot(), data.sled(), data.head()])?;
        Head::create(&data.head())?;
        let ((mut log, _), mut appended) = (Log::open::<R>(data)?, Ok(()));
        Export::open(&dir)?.scan(0, &mut |_, batch| {
            appended = log.append(&batch).map(drop);
            if appended.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        appended.map(|()| aside.exists().then_some(aside))
    }
}
