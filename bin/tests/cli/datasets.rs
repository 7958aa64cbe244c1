//! Datasets from the hub, ModelScope and S3, each played by a server on loopback.

use std::{
    collections::BTreeMap,
    fs,
    io::{Cursor, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use regnal_events::Digest;
use serde_json::{Value, json};
use url::Url;

use crate::{
    common::{Desk, Ran, files},
    web::{Request, Server, response},
};

const COMMIT: &str = "0123456789012345678901234567890123456789";
const PAGE: usize = 20;

/// By repository or bucket, then path.
type Files = BTreeMap<String, Vec<u8>>;

struct Host {
    server: Server,
    files: Arc<Mutex<Files>>,
    sent: Arc<AtomicUsize>,
}

impl Host {
    /// Its first answer to every third path is a refusal that passes.
    fn start(files: Files) -> Self {
        let (files, sent, asked) = (Arc::new(Mutex::new(files)), Arc::new(AtomicUsize::new(0)), Mutex::new(Vec::new()));
        let (its_files, its_sent) = (files.clone(), sent.clone());
        let server = Server::start(move |request| {
            let mut asked = asked.lock().unwrap();
            if request.path.len() % 3 == 0 && !asked.contains(&request.path) && !request.path.contains("X-Amz") {
                asked.push(request.path.clone());
                return response(429, "RateLimit: \"api\";r=0;t=0\r\n", b"");
            }
            let answer = answer(&its_files.lock().unwrap(), request).unwrap_or_else(|| response(404, "", b""));
            its_sent.fetch_add(answer.len(), Relaxed);
            answer
        });
        Self { server, files, sent }
    }

    fn run(&self, desk: &Desk, arguments: &str) -> Ran {
        let (mut command, url) = (desk.command(arguments), self.server.url());
        command.envs(["HF_ENDPOINT", "MODELSCOPE_ENDPOINT", "AWS_ENDPOINT_URL"].map(|name| (name, &url)));
        Ran::of(command.envs([
            ("HF_TOKEN", "hf_secret"),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "key"),
        ]))
    }
}

fn answer(files: &Files, request: &Request) -> Option<Vec<u8>> {
    let url = Url::parse(&format!("http://host{}", request.path)).unwrap();
    let (path, query) =
        (url.path().replace("%20", " ").replace("%23", "#"), BTreeMap::from_iter(url.query_pairs().into_owned()));
    let below = |start: String| {
        Vec::from_iter(files.iter().filter_map(|(name, bytes)| Some((name.strip_prefix(&start)?, bytes))))
    };
    let part = |name: String| {
        let (first, last) = request.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
        let (bytes, range) = (files.get(&name)?, first.parse().ok()?..=last.parse().ok()?);
        Some(response(206, &format!("Content-Range: bytes {first}-{last}/{}\r\n", bytes.len()), bytes.get(range)?))
    };
    let (json, number) = (
        |headers: &str, value: Value| Some(response(200, headers, value.to_string().as_bytes())),
        |name: &str| query.get(name).map_or(0, |text| text.parse::<usize>().unwrap()),
    );
    let is_hubs = path.starts_with("/api/datasets") || path.starts_with("/datasets");
    assert_eq!(request.header("authorization"), is_hubs.then_some("bearer hf_secret"), "{path}");
    match Vec::from_iter(path[1..].split('/'))[..] {
        ["api", "datasets", _, name, "revision", "main"] => {
            below(format!("{name}/")).first().and_then(|_| json("", json!({"sha": COMMIT})))
        }
        ["api", "datasets", _, name, "tree", COMMIT] => {
            let (all, from) = (below(format!("{name}/")), number("cursor"));
            let link = format!(
                "Link: <https://elsewhere.invalid{path}?recursive=true&cursor={}>; rel=\"next\"\r\n",
                from + PAGE
            );
            let entry = |(name, bytes): &(&str, &Vec<u8>)| json!({"type": "file", "path": name, "size": bytes.len(), "oid": Digest::of(bytes)});
            json(
                if from + PAGE < all.len() { &link } else { "" },
                all.iter().skip(from).take(PAGE).map(entry).collect(),
            )
        }
        ["datasets", _, name, "resolve", COMMIT, ref rest @ ..] => part(format!("{name}/{}", rest.join("/"))),
        ["api", "v1", "datasets", "7", "repo", "tree"] => {
            let entry = |(name, bytes): &(&str, &Vec<u8>)| json!({"Type": "blob", "Path": name, "Size": bytes.len(), "Sha256": Digest::of(bytes)});
            let all = below("scope/".into());
            json(
                "",
                json!({"Data": {"Files": Value::from_iter(all.iter().skip((number("PageNumber") - 1) * number("PageSize")).take(number("PageSize")).map(entry))}}),
            )
        }
        ["api", "v1", "datasets", _, "scope"] => json("", json!({"Data": {"Id": 7}})),
        ["api", "v1", "datasets", _, "scope", "repo"] => part(format!("scope/{}", query["FilePath"])),
        ["bucket", ""] if query.contains_key("X-Amz-Signature") => {
            let (all, from, prefix) =
                (below(format!("bucket/{}", query["prefix"])), number("continuation-token"), &query["prefix"]);
            let entry = |(name, bytes): &(&str, &Vec<u8>)| {
                format!(
                    "<Contents><Key>{prefix}{name}</Key><Size>{}</Size><ETag>&quot;{}&quot;</ETag></Contents>",
                    bytes.len(),
                    Digest::of(bytes)
                )
            };
            let next = if from + PAGE < all.len() {
                format!("<NextContinuationToken>{}</NextContinuationToken>", from + PAGE)
            } else {
                String::new()
            };
            let entries = String::from_iter(all.iter().skip(from).take(PAGE).map(entry));
            Some(response(200, "", format!("<ListBucketResult xmlns='http://s3.amazonaws.com/doc/2006-03-01/'>{entries}{next}</ListBucketResult>").as_bytes()))
        }
        ["bucket", ..] if query.contains_key("X-Amz-Signature") => part(path[1..].into()),
        _ => None,
    }
}

fn loose(desk: &Desk, dataset: &str, under: &str) -> Files {
    let dir = desk.path("media").join(dataset);
    files(&dir)
        .iter()
        .map(|file| (format!("{under}/{}", file.strip_prefix(&dir).unwrap().display()), fs::read(file).unwrap()))
        .collect()
}

fn zip(members: Files) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(
            name,
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
        )
        .unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

const SUITE: &str = "datasets:
- {name: camera, path: owner/camera, modality: image, media_type: real, source_format: png}
- {name: upsampler, path: owner/scope, source: modelscope, modality: image, media_type: synthetic}
- {name: inpainter, path: bucket/sets/inpainter, source: s3, modality: image, media_type: semisynthetic}
";

fn hosted(desk: &Desk) -> Host {
    let mut archive = loose(desk, "upsampler", "inner");
    archive.insert("a/ballast.bin".into(), vec![0; 8 << 20]);
    let mut files =
        Files::from([("scope/all #1.zip".into(), zip(archive)), ("scope/cover.png".into(), b"no sample".into())]);
    files.extend(loose(desk, "camera", "camera/day #1").into_iter().chain(loose(
        desk,
        "inpainter",
        "bucket/sets/inpainter",
    )));
    desk.write("hosted.yaml", SUITE);
    Host::start(files)
}

#[test]
fn hosted_datasets_score_as_local_ones_and_only_what_is_needed_is_fetched_once() {
    let desk = Desk::furnished();
    let (host, week) = (hosted(&desk), fs::read_to_string(desk.path("week-1.yaml")).unwrap());
    desk.write("local.yaml", Vec::from_iter(week.lines().take(4)).join("\n"));
    let eval = |suite: &str| {
        host.run(&desk, &format!("eval --json --no-cache --model models/resnet --suite {suite}"))
            .exits(0)
            .lines()
            .remove(0)
    };
    let (local, remote) = (eval("local.yaml"), eval("hosted.yaml"));
    assert_eq!((&remote["samples"], &remote["base"]["confusion"]), (&90.into(), &local["base"]["confusion"]));
    assert!(host.sent.load(Relaxed) < 1 << 20, "{:?}", host.sent);

    let parts = || host.server.requests().iter().filter(|request| request.header("range").is_some()).count();
    let before = parts();
    assert_eq!((eval("hosted.yaml"), parts()), (remote, before));
    host.files.lock().unwrap().insert("camera/day #1/00000.png".into(), b"changed".into());
    assert_eq!(eval("hosted.yaml")["skipped"], 1);
}

#[test]
fn folders_of_frames_come_from_a_host_too() {
    let desk = Desk::furnished();
    desk.run("demo-media media --per-dataset 0 --recordings 6").exits(0);
    let host = Host::start(loose(&desk, "animator", "bucket/clips"));
    let outputs =
        ["path: media/animator, source: local", "path: bucket/clips, source: s3, source_format: frames"].map(|place| {
            desk.write(
                "clips.yaml",
                format!("datasets: [{{name: a, {place}, modality: video, media_type: synthetic}}]"),
            );
            host.run(&desk, "eval --no-cache --suite clips.yaml --model models/frames-resnet --outputs out")
                .exits(0)
                .says(&["6 samples"]);
            fs::read_to_string(desk.path("out/frames-resnet.jsonl")).unwrap()
        });
    assert_eq!(outputs[0], outputs[1]);
}

#[test]
fn the_cache_keeps_its_budget_and_says_when_a_draw_cannot() {
    let desk = Desk::furnished();
    let (host, eval) = (hosted(&desk), "eval --model models/resnet --datasets-gib 0.00012 --suite");
    let used =
        || files(&desk.path("cache/regnal/datasets")).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    for line in SUITE.lines().skip(1) {
        desk.write("one.yaml", format!("datasets:\n{line}"));
        host.run(&desk, &format!("{eval} one.yaml")).exits(0).says(&["30 samples"]);
        assert!((50_000..=128_850).contains(&used()), "{}", used());
    }
    host.run(&desk, &format!("{eval} hosted.yaml")).exits(2).says(&["--datasets-gib"]);
}

#[test]
fn a_version_is_renewed_each_week_and_outlives_its_hosts() {
    let desk = Desk::furnished();
    let host = hosted(&desk);
    let simulate = |until: u64, more: &str| {
        let script = "rules = 'gas'\nsuite = 'hosted.yaml'\n[set]\ncrown.version_blocks = 100\n[[submit]]\nblock = 10\nminer = 'bob'\npackage = 'models/convnext-a'";
        desk.write("script.toml", format!("until = {until}\n{script}\n{more}"));
        host.run(&desk, "simulate script.toml --data data")
    };
    simulate(150, "").exits(0).says(&["convnext-a is crowned", "has had its time", "version 2", "defends its title"]);

    host.files.lock().unwrap().retain(|name, _| !name.starts_with("camera/"));
    let later = simulate(260, "[[submit]]\nblock = 240\nminer = 'dave'\npackage = 'models/resnet'");
    later.exits(2).says(&[
        "has had its time",
        "dave's resnet",
        "version 2",
        "dataset \"camera\": owner/camera cannot be listed",
        "404",
    ]);
    desk.run("audit data --rerun 20").exits(0);
}
