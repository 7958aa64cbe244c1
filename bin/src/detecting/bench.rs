//! One lane's king and former kings, loaded in a child, which takes waiting requests together.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::Result;
use axum::body::Bytes;
use regnal_actors::worker::{Classifier, Sandbox};
use regnal_engine::{DeviceId, Fault, Told};
use regnal_events::{
    Digest, Reign,
    gas::{Lane, MediaType},
};
use tokio::sync::oneshot;

const MAX_BATCH: usize = 32;

pub struct Judge {
    pub reign: Reign,
    pub package: PathBuf,
}

pub struct Bench {
    /// The king is first.
    pub judges: Vec<Judge>,
    pub classes: Vec<MediaType>,
    /// The packages that it was meant to have, whether or not all were at hand.
    pub line: Vec<Digest>,
    cases: mpsc::Sender<Case>,
}

struct Case {
    media: Bytes,
    models: usize,
    answer: oneshot::Sender<(Told, usize)>,
}

impl Bench {
    /// Returns once the models are loaded. The child ends when the last request that holds this is answered.
    pub fn seat(
        sandbox: Arc<Sandbox>,
        device: DeviceId,
        cache: PathBuf,
        lane: Lane,
        judges: Vec<Judge>,
        classes: Vec<MediaType>,
        line: Vec<Digest>,
    ) -> Result<Self> {
        let ((cases, waiting), (loaded, is_loaded)) = (mpsc::channel(), mpsc::channel());
        let packages = Vec::from_iter(judges.iter().map(|judge| judge.package.clone()));
        thread::spawn(move || {
            let start = || sandbox.classifier(device, &cache, lane, &packages);
            let mut child = None;
            _ = loaded.send(start().map(|started| child = Some(started)));
            while let Ok(first) = waiting.recv() {
                let mut cases: Vec<Case> = [first].into_iter().chain(waiting.try_iter().take(MAX_BATCH - 1)).collect();
                // Those who want the king alone do not wait for the others' models.
                cases.sort_by_key(|case| case.models);
                while let Some(models) = cases.first().map(|case| case.models) {
                    hear(&mut child, &start, cases.extract_if(.., |case| case.models == models).collect());
                }
            }
        });
        is_loaded.recv()?.map(|()| Self { judges, classes, line, cases })
    }

    /// What the first `models` say, and how many requests shared the batch.
    pub async fn ask(&self, media: Bytes, models: usize) -> (Told, usize) {
        let (answer, answered) = oneshot::channel();
        _ = self.cases.send(Case { media, models, answer });
        answered.await.unwrap_or_else(|_| (Err(Fault::Host("the models are gone".into())), 0))
    }
}

fn hear(child: &mut Option<Classifier>, start: &dyn Fn() -> Result<Classifier>, mut cases: Vec<Case>) {
    cases.retain(|case| !case.answer.is_closed());
    let Some(models) = cases.first().map(|case| case.models) else { return };
    let (samples, was_running) = (Vec::from_iter(cases.iter().map(|case| &*case.media)), child.is_some());
    let told = child.take().map_or_else(start, Ok).and_then(|mut running| {
        let told = running.classify(&samples, models)?;
        *child = Some(running);
        Ok(told)
    });
    match told {
        Ok(told) => {
            let batch = cases.len();
            cases.into_iter().zip(told).for_each(|(case, told)| _ = case.answer.send((told, batch)));
        }
        // One file that ends the child must not fail those beside it.
        Err(_) if cases.len() > 1 || was_running => cases.into_iter().for_each(|case| hear(child, start, vec![case])),
        Err(error) => {
            cases.into_iter().for_each(|case| _ = case.answer.send((Err(Fault::Host(format!("{error:#}"))), 1)))
        }
    }
}
