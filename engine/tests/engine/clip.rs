use std::fs;

use regnal_engine::clip::Clip;
use serde_json::{Value, json};

use crate::{
    common::fixture,
    read::{assert_close, get},
};

#[test]
fn both_towers_match_transformers() {
    let clip = Clip::open(&fixture("clip")).unwrap();
    let expected: Value = serde_json::from_slice(&fs::read(fixture("clip/embeddings.json")).unwrap()).unwrap();
    for (text, embedding) in expected["texts"].as_object().unwrap() {
        assert_close(&json!(clip.of_text(text).unwrap()), embedding, 1e-5, text);
    }
    let squares = Vec::from_iter((0..2 * 32 * 32 * 3).map(|index| (index * 7 % 251) as u8));
    let each = Vec::from_iter(squares.chunks(32 * 32 * 3).map(|square| clip.of_squares(square).unwrap()));
    assert_close(&json!(each), &expected["images"], 1e-5, "images");
    let [first, second]: [Vec<f64>; 2] = get(&expected["images"]);
    let sum = Vec::from_iter(first.iter().zip(second).map(|(a, b)| a + b));
    let length = sum.iter().map(|value| value * value).sum::<f64>().sqrt();
    let mean = Vec::from_iter(sum.iter().map(|value| value / length));
    assert_close(&json!(clip.of_squares(&squares).unwrap()), &json!(mean), 1e-5, "a video");
}
