//! Decisions from a seed. They have no right answer: the reference's is the truth.

use std::io::Cursor;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use fastrand::Rng;
use image::{ImageFormat, Rgb, RgbImage};

use super::{Decision, Kind};

const PEOPLE: &[&str] =
    &["a customer", "a supplier", "an auditor", "a tenant", "a courier", "a student", "a nurse", "an engineer"];
const DEEDS: &[&str] = &["reports", "disputes", "asks about", "cancels", "confirms", "returns", "has lost", "praises"];
const THINGS: &[&str] = &[
    "an invoice",
    "a parcel",
    "a booking",
    "a password",
    "a contract",
    "a refund",
    "a repair",
    "a licence",
    "a sample",
    "a ticket",
];
const TIMES: &[&str] =
    &["today", "again", "after a week", "twice", "before the deadline", "without notice", "by letter", "at night"];
const DESKS: &[&str] =
    &["billing", "security", "shipping", "legal", "support", "sales", "records", "quality", "planning", "repairs"];
const QUALITIES: &[&str] = &["urgent", "risky", "routine", "costly", "complete", "polite", "unusual", "overdue"];
const LEVELS: [&str; 5] = ["not at all", "slightly", "fairly", "very", "extremely"];
const SIDES: std::ops::RangeInclusive<u32> = 224..=640;

fn pick(rng: &mut Rng, words: &[&'static str]) -> &'static str {
    words[rng.usize(..words.len())]
}

/// Its nonce keeps any table of answers from covering it.
fn state(rng: &mut Rng) -> String {
    let (nonce, amount) = (rng.u64(..), rng.u32(1..5000));
    let notes: Vec<_> =
        (0..rng.usize(1..=3)).map(|_| [PEOPLE, DEEDS, THINGS, TIMES].map(|words| pick(rng, words)).join(" ")).collect();
    match rng.u8(..3) {
        0 => format!("\"Record {nonce:016x}, for {amount} euros: {}.\"", notes.join("; ")),
        1 => format!("[\"{nonce:016x}\",\"{}\",{amount}]", notes.join("\",\"")),
        _ => format!("{{\"record\":\"{nonce:016x}\",\"amount\":{amount},\"notes\":[\"{}\"]}}", notes.join("\",\"")),
    }
}

pub fn decision(rng: &mut Rng) -> Decision {
    let (state, quality, thing) = (state(rng), pick(rng, QUALITIES), pick(rng, THINGS));
    let (kind, instructions, options) = match rng.u8(..4) {
        0 => {
            let options = [("true", "It is"), ("false", "It is not")]
                .map(|(key, text)| (key.into(), format!("\"{text} {quality}\"")));
            (Kind::Noul, format!("\"Is this more {quality} than {thing} usually is?\""), options.into())
        }
        1 => {
            let levels = LEVELS.iter().take(rng.usize(3..=5)).enumerate();
            let options = levels.map(|(level, text)| (level.to_string(), format!("\"{text} {quality}\"")));
            (Kind::Score, format!("\"How {quality} is this, beside {thing}?\""), options.collect())
        }
        _ => {
            let mut desks = DESKS.to_vec();
            rng.shuffle(&mut desks);
            let options =
                desks.into_iter().take(rng.usize(2..=8)).map(|desk| (desk.into(), format!("\"The {desk} desk\"")));
            (
                Kind::Choice,
                format!("\"Who should take this, if it is {quality} and concerns {thing}?\""),
                options.collect(),
            )
        }
    };
    Decision { state, name: "q".into(), kind, instructions, options, image: None }
}

/// A bar chart, as a `data:` URL.
pub fn picture(rng: &mut Rng) -> String {
    let (width, height, mut file) = (rng.u32(SIDES), rng.u32(SIDES), Cursor::new(Vec::new()));
    let (ground, count) = (Rgb([(); 3].map(|()| rng.u8(200..))), rng.u32(2..9));
    let bars: Vec<_> = (0..count).map(|_| (rng.u32(..height), Rgb([(); 3].map(|()| rng.u8(..200))))).collect();
    let paint = |x: u32, y: u32| {
        let (top, colour) = bars[(x * count / width) as usize];
        if y >= top && x * count % width >= width / 5 { colour } else { ground }
    };
    RgbImage::from_fn(width, height, paint).write_to(&mut file, ImageFormat::Png).expect("a vector takes any bytes");
    format!("data:image/png;base64,{}", STANDARD.encode(file.into_inner()))
}
