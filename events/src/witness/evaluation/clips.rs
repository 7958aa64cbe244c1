//! Which videos a window takes, and which stretches of them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::spans::Span;
use crate::{
    Digest, Hotkey,
    witness::{Clips, canonical},
};

/// Clips have this many frames a second, and are cut between frames.
pub const FPS: u32 = 8;
const SAMPLING: &str = "witness-window-v2";

/// In frames.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub start: u32,
    pub frames: u32,
}

impl Cut {
    pub fn duration(self) -> f64 {
        f64::from(self.frames) / f64::from(FPS)
    }

    pub fn span(self) -> Span {
        let start = f64::from(self.start) / f64::from(FPS);
        Span(start, start + self.duration())
    }
}

pub fn salt(secret: &Digest, validator: &Hotkey, window: u32, catalogue: &Digest) -> Digest {
    canonical::hash(
        &json!({"secret": secret, "validator": validator, "window": window, "catalogue": catalogue, "sampling": SAMPLING}),
    )
}

/// The first are drawn, and the rest are the reserve.
pub fn order<'a>(salt: &Digest, identifiers: impl IntoIterator<Item = &'a String>) -> Vec<&'a String> {
    let mut order = Vec::from_iter(identifiers);
    order.sort_by_cached_key(|identifier| Digest::of(format!("{salt}:{identifier}")));
    order
}

/// What was made of each video that was taken, and the videos that were passed over.
pub type Drawn<T> = (Vec<T>, Vec<String>);

/// A video of which `take` can make nothing gives its place to the next of the reserve. `None` if that runs out.
pub fn fill<'a, T, E>(
    order: Vec<&'a String>,
    places: usize,
    mut take: impl FnMut(&'a String) -> Result<Option<T>, E>,
) -> Result<Option<Drawn<T>>, E> {
    let (mut reserve, mut taken, mut passed) = (order.iter().skip(places), Vec::new(), Vec::new());
    for drawn in order.iter().take(places) {
        for video in std::iter::once(drawn).chain(reserve.by_ref()) {
            match take(video)? {
                Some(made) => {
                    taken.push(made);
                    break;
                }
                None => passed.push(video.to_string()),
            }
        }
    }
    Ok((taken.len() == places).then_some((taken, passed)))
}

/// The quotient and the remainder of a big-endian number.
fn divide(number: [u8; 32], divisor: u32) -> ([u8; 32], u32) {
    let mut rest = 0;
    let quotient = number.map(|byte| {
        let part = rest << 8 | u64::from(byte);
        rest = part % u64::from(divisor);
        (part / u64::from(divisor)) as u8
    });
    (quotient, rest as u32)
}

/// There are none if the video is too short. `length` is in seconds.
pub fn cuts(rules: &Clips, salt: &Digest, identifier: &str, length: f64) -> Vec<Cut> {
    let (last, least) = (((length - 0.5) * f64::from(FPS)).floor() as u32, rules.least_seconds * FPS);
    let cut = |index| {
        let number = Digest::of(format!("{SAMPLING}:{salt}:{identifier}:{index}")).0;
        let frames = least + divide(number, last.min(rules.most_seconds * FPS) - least + 1).1;
        Cut { start: divide(divide(number, 997).0, last - frames + 1).1, frames }
    };
    (0..rules.per_video).filter(|_| last >= least).map(cut).collect()
}
