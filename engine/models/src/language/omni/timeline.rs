//! A prompt with its clip dealt into it: each few seconds' pictures, and then their sound.

use super::{Shape, Turn};
use crate::{Fault, Result, require};

/// Twice the context of the published models.
const MAX_TOKENS: usize = 65_536;

/// A token, or a row of an encoder's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Text(u32),
    Seen(usize),
    Heard(usize),
}

pub struct Timeline {
    /// Each with its position in time, row and column.
    pub tokens: Vec<(Origin, [usize; 3])>,
    /// The position of the first token that is generated.
    pub next: usize,
}

impl Shape {
    /// The tokens before the clip and after it. Those next to it are its marks.
    pub fn around_clip<'a>(&self, tokens: &'a [u32]) -> Result<[&'a [u32]; 2]> {
        match tokens.split(|token| *token == self.video_token).collect::<Vec<_>>()[..] {
            [before, after] if !before.is_empty() && !after.is_empty() => Ok([before, after]),
            _ => Err(Fault::Broken("its chat template must give the video's token once, between its two marks".into())),
        }
    }
}

impl Timeline {
    pub fn of(shape: &Shape, Turn { tokens, frames, .. }: &Turn, heard: usize) -> Result<Self> {
        let ([before, after], [opening, closing]) = (shape.around_clip(tokens)?, shape.audio_marks.map(Origin::Text));
        let ([rows, columns], start) = (frames.grid(&shape.vision), before.len());
        let (seen, pace) = (
            frames.pixels.len() / shape.vision.frames * rows * columns,
            shape.vision.frames as f64 / frames.per_second,
        );
        require!(tokens.len() + seen + heard <= MAX_TOKENS, "its prompt has more than {MAX_TOKENS} tokens");

        let sight = |row: usize| {
            let time = (row / (rows * columns)) as f32 * pace as f32 * shape.positions_a_second as f32;
            (Origin::Seen(row), [time as usize, row / columns % rows, row % columns].map(|position| start + position))
        };
        let mut clip: Vec<_> =
            (0..seen).map(sight).chain((0..heard).map(|row| (Origin::Heard(row), [start + row; 3]))).collect();
        let chunk = ((shape.positions_a_second as f64 * shape.chunk_seconds) as usize).max(1);
        let run_of =
            |(origin, [time, ..]): &(Origin, [usize; 3])| ((time - start) / chunk, matches!(origin, Origin::Heard(_)));
        clip.sort_by_key(run_of);
        // As in training, the text goes on from the last run, even if an earlier one reached further.
        let last_run = clip.chunk_by(|a, b| run_of(a) == run_of(b)).next_back().unwrap_or_default();
        let end = last_run.iter().flat_map(|(_, positions)| *positions).max().unwrap_or(start) + 1;

        let text = |tokens: &[u32], first: usize| {
            Vec::from_iter((first..).zip(tokens).map(|(position, token)| (Origin::Text(*token), [position; 3])))
        };
        let tokens =
            [text(before, 0), vec![(opening, [start - 1; 3])], clip, vec![(closing, [end; 3])], text(after, end)]
                .concat();
        Ok(Self { next: tokens.iter().flat_map(|(_, positions)| *positions).max().unwrap_or_default() + 1, tokens })
    }
}
