//! Lanes, their classes, and the groups that datasets fall into.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// An enum that is written as a word, and read in any letter case.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let known = Self::ALL.iter().find(|known| known.as_str().eq_ignore_ascii_case(text.trim()));
                known.copied().ok_or_else(|| format!("{text:?} is not one of {}", [$($word),+].join(", ")))
            }
        }
    };
}

words! {
    /// One crown, for one modality.
    Lane { Image = "image", Video = "video", Audio = "audio" }
}
words! {
    /// How a dataset's media came to be.
    MediaType { Real = "real", Synthetic = "synthetic", Semisynthetic = "semisynthetic", Rendered = "rendered" }
}
words! {
    /// Datasets that share one weight in the score.
    Group { Public = "public", Holdout = "holdout", Gasstation = "gasstation" }
}

impl MediaType {
    /// The index of this class among `classes`. A lane without a class for local edits counts them
    /// as synthetic.
    pub fn label(self, classes: &[Self]) -> Option<usize> {
        let position = |wanted| classes.iter().position(|class| *class == wanted);
        position(self).or_else(|| position(Self::Synthetic).filter(|_| self == Self::Semisynthetic))
    }
}

impl Group {
    pub fn of_dataset(name: &str) -> Self {
        let name = name.to_lowercase();
        if name.contains("-holdout-") {
            Self::Holdout
        } else if name.contains("gasstation") {
            Self::Gasstation
        } else {
            Self::Public
        }
    }
}
