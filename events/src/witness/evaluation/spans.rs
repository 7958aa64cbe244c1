//! Stretches of a clip, in seconds.

use serde::{Deserialize, Serialize};

/// How far a claim's times may be from a fact's.
const TOLERANCE: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span(pub f64, pub f64);

/// In order, and apart from one another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Union(Vec<Span>);

impl Span {
    pub fn length(self) -> f64 {
        self.1 - self.0
    }

    pub fn padded(self, seconds: f64) -> Self {
        Self(self.0 - seconds, self.1 + seconds)
    }

    pub fn widened(self) -> Self {
        self.padded(TOLERANCE)
    }

    /// Its length is negative if they are apart.
    pub fn within(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.min(other.1))
    }

    pub fn overlap(self, other: Self) -> f64 {
        self.within(other).length()
    }
}

impl FromIterator<Span> for Union {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let (mut spans, mut merged) = (Vec::from_iter(spans), Vec::<Span>::new());
        spans.sort_by(|a, b| a.0.total_cmp(&b.0));
        for span in spans {
            match merged.last_mut().filter(|last| span.0 <= last.1) {
                Some(last) => last.1 = last.1.max(span.1),
                None => merged.push(span),
            }
        }
        Self(merged)
    }
}

impl Union {
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().copied()
    }

    /// The share of it that lies in these spans, once they are widened.
    pub fn share_near(&self, spans: impl IntoIterator<Item = Span>) -> f64 {
        let near: Self = spans.into_iter().map(Span::widened).collect();
        let common: f64 = self.spans().flat_map(|own| near.spans().map(move |other| own.overlap(other).max(0.0))).sum();
        if common > 0.0 { common / self.spans().map(Span::length).sum::<f64>() } else { 0.0 }
    }
}
