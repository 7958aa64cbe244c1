//! What identifies a model's weights: exactly, and nearly.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Digest, reax::Copies};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hashes {
    pub named: Digest,
    /// Survives a renaming.
    pub unnamed: Digest,
    /// Survives a new head.
    pub backbone: Digest,
}

/// Samples of the difference between a model and its base, by tensor. Their positions are secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sketch<T = f32>(pub BTreeMap<String, Vec<T>>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closeness {
    pub cosine: f64,
    /// The distance between the two, over the earlier one's length.
    pub relative_l2: f64,
    /// How much of the earlier one the later one holds.
    pub alpha: f64,
}

impl Hashes {
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.named == other.named || self.unnamed == other.unnamed || self.backbone == other.backbone
    }
}

impl Closeness {
    /// Below this cosine two sketches have nothing to say of each other, and the log leaves them out.
    pub const NOTABLE: f64 = 0.5;

    pub fn of<T: Copy + Into<f64>>(earlier: &Sketch<T>, later: &Sketch<T>) -> Self {
        let (mut aa, mut ab, mut bb, mut apart) = (0.0, 0.0, 0.0, 0.0);
        for (a, b) in earlier.0.iter().filter_map(|(name, a)| Some(a.iter().zip(later.0.get(name)?))).flatten() {
            let (a, b): (f64, f64) = ((*a).into(), (*b).into());
            (aa, ab, bb, apart) = (aa + a * a, ab + a * b, bb + b * b, apart + (a - b) * (a - b));
        }
        if aa == 0.0 || bb == 0.0 {
            return Self { cosine: 0.0, relative_l2: 1.0, alpha: 0.0 };
        }
        Self { cosine: ab / (aa.sqrt() * bb.sqrt()), relative_l2: (apart / aa).sqrt(), alpha: ab / aa }
    }

    pub fn is_derived(&self, rules: &Copies) -> bool {
        self.cosine > rules.cosine && (self.relative_l2 < rules.distance || (self.alpha - 1.0).abs() < rules.distance)
    }
}
