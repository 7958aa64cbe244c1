//! The providers' clients, against mocks that follow their documentation.

use std::{
    fs,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    common::{Desk, files},
    web::{Server, response},
};

const VIDEO: &[u8] = b"\0\0\0\x14ftypisom\0\0\x02\0isom";

fn provider(api: &str, lane: &str, model: &str, url: &str) -> String {
    format!(
        "[[provider]]\napi = '{api}'\nlane = '{lane}'\nmodel = '{model}'\nprice = 1\nkey_file = 'key'\nurl = '{url}'\npoll_seconds = 0.01\n"
    )
}

/// All four at once. Its first answer is 429, and a job takes a few polls.
fn furnish() -> (Desk, Server, Server, Vec<u8>) {
    let desk = Desk::new();
    desk.run("demo-media media --per-dataset 5").exits(0);
    desk.write("key", "s3cret\r\n");
    let picture = fs::read(desk.path("media/upsampler/00000.png")).unwrap();
    let (files, calls, png) = (Server::start(|_| response(200, "", VIDEO)), AtomicU32::new(0), picture.clone());
    let output = format!("{}/made.mp4", files.url());
    let server = Server::start(move |request| {
        let (call, say) = (calls.fetch_add(1, Relaxed), |body: Value| response(200, "", body.to_string().as_bytes()));
        match request.path.as_str() {
            _ if request.header("authorization") != Some("bearer s3cret") => response(401, "", b""),
            _ if call == 0 => response(429, "Retry-After: 0\r\n", b""),
            _ if request.body.contains("forbidden") => response(400, "", b"s3cret may not ask that"),
            "/images/generations" | "/images" => say(json!({"data": [{"b64_json": BASE64_STANDARD.encode(&png)}]})),
            "/stable-image/generate/sd3" | "/videos/7/content" => {
                response(200, "", if request.body.is_empty() { VIDEO } else { &png })
            }
            "/videos" | "/text_to_video" => say(json!({"id": "7"})),
            "/videos/7" => say(json!({"id": "7", "status": if call % 3 == 0 { "completed" } else { "in_progress" }})),
            "/tasks/7" => say(
                json!({"id": "7", "status": if call % 3 == 0 { "SUCCEEDED" } else { "RUNNING" }, "output": [output]}),
            ),
            _ => response(404, "", b""),
        }
    });
    (desk, server, files, picture)
}

#[test]
fn each_provider_is_asked_as_it_documents_within_one_cap() {
    let (desk, server, files, picture) = furnish();
    let cases = [
        ("openai", "image", "gpt-image-2", "2K", "/images/generations", r#""size":"2048x2048""#),
        ("openrouter", "image", "google/imagen", "4K", "/images", r#""resolution":"4K""#),
        ("openrouter", "video", "google/veo-3.1", "720p", "/videos", r#""resolution":"720p""#),
        ("stability", "image", "sd3.5-large", "1K", "/stable-image/generate/sd3", "name=\"model\"\r\n\r\nsd3.5-large"),
        ("runway", "video", "gen4.5", "720p", "/text_to_video", r#""promptText":"kite""#),
    ];
    let make =
        |prompt: &str, more: &str| desk.run(&format!("generator make {prompt} --providers p.toml --out made {more}"));
    for (api, lane, model, resolution, path, field) in cases {
        desk.write("p.toml", format!("daily_cap = 6\n{}", provider(api, lane, model, &server.url())));
        let made = make("kite", &format!("--resolution {resolution} --json")).exits(0).lines().remove(0);
        assert_eq!(
            fs::read(desk.path(made["file"].as_str().unwrap())).unwrap(),
            if lane == "video" { VIDEO } else { &picture }
        );
        let request = server.requests().into_iter().rfind(|request| request.path == path).unwrap();
        assert!(request.body.contains(field), "{}", request.body);
        assert_eq!(request.header("x-runway-version").is_some(), api == "runway");
    }
    assert_eq!(
        Vec::from_iter(files.requests().iter().map(|request| request.header("authorization").is_some())),
        [false]
    );
    // A refusal costs nothing, and so one more fits under the cap.
    make("forbidden", "--resolution 720p").exits(2).says(&["400: KEY may not ask that"]);
    make("kite", "--resolution 720p").exits(0);
    let asked = server.requests().len();
    make("kite", "--resolution 720p").exits(2).says(&["daily_cap"]);
    make("kite", "").exits(2).says(&["no provider has `lane = \"image\"`"]);
    assert_eq!(server.requests().len(), asked);
}

#[test]
fn a_holdout_keeps_the_old_images_mirrors_each_and_pays_only_once() {
    let (desk, server, ..) = furnish();
    let providers = |cap: u32| {
        let both = provider("openai", "image", "gpt-image-2", &server.url())
            + &provider("stability", "image", "sd3.5-large", &server.url());
        desk.write("p.toml", format!("daily_cap = {cap}\n{both}"));
    };
    let rows = "\u{feff}My photos\r\n\r\nFile_Name;Date;Caption\r\n00000.png;2017-12-31;a pier, at dusk\r\n00001.png;2009:05:01 10:00:00;a barn\r\n\r\n00002.png;2018-01-01;late\r\n00003.png;;undated\r\n00004.png;1999;a tram\r\n";
    desk.write("media/camera/metadata.csv", rows);
    let build =
        |more: &str| desk.run(&format!("generator holdout media/camera --providers p.toml --out holdout-a {more}"));
    providers(4);
    build("--dry-run").exits(0).says(&["3 images are kept and 2 left out. 6 mirrors are to be made, for at most 6.00"]);
    assert!(server.requests().is_empty() && !desk.path("holdout-a").exists());
    build("").exits(2).says(&["daily_cap", "mirrors are missing"]);
    providers(6);
    build("").exits(0);
    build("").exits(0).says(&["0 mirrors are to be made"]);
    for dataset in ["real", "gpt-image-2", "sd3-5-large"] {
        assert_eq!(files(&desk.path(format!("holdout-a/{dataset}-holdout-a"))).len(), 3);
    }
    // The first request is refused, and sent again.
    assert_eq!(server.requests().len(), 7);
    assert!(server.requests().iter().any(|request| request.body.contains("a pier, at dusk")));
    desk.run(&format!("eval --model {}/demo/models/resnet --suite holdout-a/suite.yaml", env!("CARGO_MANIFEST_DIR")))
        .exits(0);
    build("--before 2000-01-01").exits(2).says(&["name another --out"]);
    desk.write("media/camera/metadata.csv", rows.replace("1999", "3/4/1999"));
    build("").exits(2).says(&["line 9", "write the date"]);
}
