//! Reading and decoding samples. Each is decoded once, and brought to every form that a model wants.

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use crossbeam_channel::{Sender, bounded};
use regnal_events::Digest;
use regnal_models::{Form, Pixels};

use super::SampleCache;
use crate::{
    Fault, Manifest, Result, host,
    media::{Transcoder, shape},
    suite::Span,
};

/// Samples travel in groups, so that threads do not wake one another for each thumbnail.
const GROUP: usize = 16;
const GROUP_BYTES: usize = 512 << 10;
const READERS: usize = 4;

pub struct Decoded {
    pub sample: usize,
    /// One for each form, or none if the sample is undecodable.
    pub fitted: Vec<Fitted>,
    pub took: Duration,
}

pub enum Fitted {
    Fresh(Vec<u8>),
    Kept(Pixels),
}

type Encoded = (usize, Vec<u8>);

pub struct Feed<'a> {
    pub manifest: &'a Manifest,
    pub forms: &'a [Form],
    pub transcoder: &'a dyn Transcoder,
    pub cache: Option<&'a SampleCache>,
    pub is_wanted: &'a (dyn Fn() -> bool + Sync),
    pub fail: &'a (dyn Fn(Result<()>) + Sync),
}

impl Feed<'_> {
    /// Of one sample, in all its forms.
    pub fn bytes(&self) -> usize {
        self.forms.iter().map(|form| form.bytes()).sum()
    }

    pub fn group(&self) -> usize {
        if matches!(self.forms, [Form::Picture(_), ..]) { GROUP } else { 1 }
    }

    pub fn run(&self, samples: &[usize], decoded: Sender<Vec<Decoded>>) {
        let (mut kept, mut unread) = (Vec::new(), Vec::new());
        for &sample in samples {
            let find = |form: &_| self.cache?.get(self.manifest.samples[sample].digest, *form).map(Fitted::Kept);
            match self.forms.iter().map(find).collect() {
                Some(fitted) => kept.push(Decoded { sample, fitted, took: Duration::ZERO }),
                None => unread.push(sample),
            }
        }

        let cores = rayon::current_num_threads();
        let spans = &Mutex::new(self.manifest.spans(&unread).into_iter());
        let (encoded, to_decode) = bounded::<Vec<Encoded>>(2 * cores);
        thread::scope(|scope| {
            for encoded in std::iter::repeat_n(encoded, READERS.min(cores)) {
                scope.spawn(move || (self.fail)(self.read(std::iter::from_fn(|| spans.lock().ok()?.next()), &encoded)));
            }
            for _ in 0..cores {
                scope.spawn(|| {
                    for group in to_decode.iter().filter(|_| (self.is_wanted)()) {
                        let group = group.into_iter().map(|encoded| self.decode(encoded)).collect::<Result<_>>();
                        (self.fail)(group.map(|group| _ = decoded.send(group)));
                    }
                });
            }
            _ = decoded.send(kept);
        });
    }

    fn read<'a>(&self, spans: impl Iterator<Item = Span<'a>>, encoded: &Sender<Vec<Encoded>>) -> Result<()> {
        let mut group: Vec<Encoded> = Vec::new();
        for span in spans.take_while(|_| (self.is_wanted)()) {
            self.manifest.read(span, |sample, bytes| {
                group.push((sample, bytes));
                let is_full = group.len() == self.group()
                    || group.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() >= GROUP_BYTES;
                !is_full || (encoded.send(std::mem::take(&mut group)).is_ok() && (self.is_wanted)())
            })?;
        }
        _ = encoded.send(group);
        Ok(())
    }

    fn decode(&self, (sample, bytes): Encoded) -> Result<Decoded> {
        let start = Instant::now();
        if Digest::of(&bytes) != self.manifest.samples[sample].digest {
            let path = &self.manifest.path_of(sample);
            return Err(host(
                path,
                "it has changed since its samples were frozen; restore it, or open a new benchmark version",
            ));
        }
        let fitted = match shape(&bytes, self.forms, self.transcoder) {
            Err(Fault::Broken(_)) => Vec::new(),
            shaped => shaped?.into_iter().map(Fitted::Fresh).collect(),
        };
        Ok(Decoded { sample, fitted, took: start.elapsed() })
    }
}
