//! What `tables` writes.

use super::table_file::{
    Column,
    Kind::{Integer, Number, Text},
};

pub struct Table {
    pub name: &'static str,
    pub columns: &'static [Column],
}

const RUN: Column = ("run", Integer, "The number of the event that records the run");
const BLOCK: Column = ("block", Integer, "The block in which it happened");
const UTC: Column = ("utc", Text, "That block's time, in RFC 3339");
const HOTKEY: Column = ("hotkey", Text, "The miner, in SS58");
const COMMITTED: Column = ("committed", Integer, "The block of the commitment. With the hotkey, it names a submission");
const MODEL: Column = ("model", Text, "The name that the miner gave the model");
const LANE: Column = ("lane", Text, "image, video or audio");
const VERSION: Column = ("version", Integer, "The benchmark version. Scores of different ones are not comparable");
const DATASET: Column = ("dataset", Text, "Its name or, for a holdout, its alias");
const LABEL: Column = ("label", Text, "The true class");

pub const SUBMISSIONS: Table = Table {
    name: "submissions",
    columns: &[
        HOTKEY,
        COMMITTED,
        MODEL,
        ("verdict", Text, "The latest on it, such as Refused, FellShort or Crowned"),
        ("sentence", Text, "That verdict in words"),
        ("event", Integer, "Its event"),
        BLOCK,
        UTC,
    ],
};
pub const RUNS: Table = Table {
    name: "runs",
    columns: &[
        RUN,
        BLOCK,
        UTC,
        HOTKEY,
        COMMITTED,
        MODEL,
        LANE,
        VERSION,
        ("kind", Text, "exam, full or defence"),
        ("outcome", Text, "Measured, Broken, OutOfTime or OutOfMemory"),
        ("score", Number, "Empty for an exam, or a run that failed"),
        ("device", Text, "The hardware that ran it"),
        ("precision", Text, "Such as fp32"),
    ],
};
pub const SCORES: Table = Table {
    name: "scores",
    columns: &[
        RUN,
        DATASET,
        ("group", Text, "public, holdout or gasstation"),
        LABEL,
        ("samples", Integer, "How many got a prediction"),
        ("correct", Integer, "How many of those were right"),
        ("flagged", Integer, "How many were taken to be more likely not real"),
        ("skipped", Integer, "How many could not be decoded"),
        ("brier", Number, "The mean multiclass Brier score"),
    ],
};
pub const REIGNS: Table = Table {
    name: "reigns",
    columns: &[
        LANE,
        HOTKEY,
        MODEL,
        VERSION,
        ("score", Number, "The one that won the crown. Empty for an adopted king"),
        ("from_block", Integer, "When it was crowned"),
        ("from_utc", Text, "That block's time"),
        ("to_block", Integer, "Empty while the reign lasts"),
        ("to_utc", Text, "That block's time"),
        ("defences", Integer, "How many it won"),
        ("voided", Integer, "1 if the reign does not count"),
        ("file_hash", Text, "The package's SHA-256"),
    ],
};
pub const WEIGHTS: Table = Table {
    name: "weights",
    columns: &[
        ("event", Integer, "The same for each weight of one row"),
        BLOCK,
        UTC,
        ("stage", Text, "chosen by the rules, or applied on chain"),
        ("uid", Integer, "Who is paid. The subnet owner's burns"),
        HOTKEY,
        ("weight", Integer, "As the chain stores it, up to 65535"),
    ],
};
pub const OUTPUTS: Table = Table {
    name: "outputs",
    columns: &[
        RUN,
        DATASET,
        ("sample", Text, "The SHA-256 of the media"),
        LABEL,
        ("prediction", Text, "The likeliest class. Empty if the sample was skipped or not reached"),
        ("p_real", Number, "The probability of that class"),
        ("p_synthetic", Number, "Likewise"),
        ("p_semisynthetic", Number, "Likewise, and empty if the lane has no such class"),
        ("p_rendered", Number, "Likewise"),
    ],
};
pub const DICTIONARY: Table = Table {
    name: "dictionary",
    columns: &[("table", Text, ""), ("column", Text, ""), ("type", Text, ""), ("meaning", Text, "")],
};
pub const DESCRIBED: [Table; 6] = [SUBMISSIONS, RUNS, SCORES, REIGNS, WEIGHTS, OUTPUTS];
