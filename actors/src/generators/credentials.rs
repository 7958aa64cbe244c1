//! Reading a file's C2PA manifest. Nothing is fetched, and only the given anchors are trusted.

use std::{fs, io::Cursor, panic::catch_unwind, path::Path};

use anyhow::{Context as _, Result, ensure};
use c2pa::{Context, Reader, ValidationState};
use regnal_events::{Time, gas::generators::Credential};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::competition::tidy;

const BINDINGS: [&str; 4] = ["dataHash", "bmffHash", "boxesHash", "collectionHash"];
/// What signed the manifest, and not what made the media.
const TOOLS: [&str; 4] = ["c2pa", "libc2pa", "contentauth", "trustedpublisher"];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

#[derive(Serialize, Deserialize)]
pub struct Provenance {
    pub credential: Result<Credential, String>,
    /// Those in the file, as PEM, whether or not they are trusted.
    pub certificates: String,
}

/// The certificates in PEM files, or in folders of them, in an order and a form that do not depend on the files'.
pub fn read_anchors(paths: &[impl AsRef<Path>]) -> Result<String> {
    let mut all = std::collections::BTreeSet::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let mut found = Vec::new();
        for entry in walkdir::WalkDir::new(path).follow_links(true) {
            let entry = entry.context("the anchors cannot be read")?;
            let text = if entry.file_type().is_file() {
                String::from_utf8_lossy(&fs::read(entry.path())?).into_owned()
            } else {
                continue;
            };
            let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
            found.extend(
                bodies.map(|body| format!("{BEGIN}\n{}\n{END}\n", Vec::from_iter(body.split_whitespace()).join("\n"))),
            );
        }
        ensure!(
            !found.is_empty(),
            "{} holds no certificate; anchors are PEM files, which `openssl x509 -inform der` makes",
            path.display()
        );
        all.extend(found);
    }
    let anchors = String::from_iter(all);
    context(&anchors).context("an anchor is not a valid certificate")?;
    Ok(anchors)
}

pub(super) fn context(anchors: &str) -> c2pa::Result<Context> {
    let trust = if anchors.is_empty() { json!({}) } else { json!({"trust_anchors": anchors}) };
    let verify = json!({"verify_trust": true, "remote_manifest_fetch": false, "ocsp_fetch": false});
    Context::new().with_settings(json!({"trust": trust, "verify": verify}))
}

pub(crate) fn read(media: &[u8], anchors: &str) -> Provenance {
    let open = || {
        let kind = infer::get(media).ok_or("its format is not known")?.mime_type();
        context(anchors)
            .and_then(|context| Reader::from_context(context).with_stream(kind, Cursor::new(media)))
            .map_err(|error| match error {
                c2pa::Error::JumbfNotFound => "it has no manifest".into(),
                error => error.to_string(),
            })
    };
    let reader = catch_unwind(open).unwrap_or_else(|_| Err("its manifest cannot be read".into()));
    let signature = reader.as_ref().ok().and_then(|reader| reader.active_manifest()?.signature_info());
    Provenance {
        certificates: signature.map(|signature| signature.cert_chain().into()).unwrap_or_default(),
        credential: reader.and_then(|reader| credential(&reader)).map_err(|reason| tidy(&reason)),
    }
}

fn credential(reader: &Reader) -> Result<Credential, String> {
    let active = reader.validation_results().and_then(|results| results.active_manifest());
    let has_passed =
        |code: &str| active.is_some_and(|active| active.success().iter().any(|status| status.code() == code));
    if reader.validation_state() != ValidationState::Trusted {
        let failures = reader.validation_status().unwrap_or_default().iter().map(|status| status.code());
        let failures = Vec::from_iter(std::collections::BTreeSet::from_iter(failures));
        return Err(if failures.is_empty() { "its signature is not trusted".into() } else { failures.join(", ") });
    }
    if !BINDINGS.iter().any(|binding| has_passed(&format!("assertion.{binding}.match"))) {
        return Err("nothing binds its manifest to its content".into());
    }
    let manifest = reader.active_manifest().ok_or("it has no active manifest")?;
    let lists = manifest.assertions().iter().filter(|assertion| assertion.label().starts_with("c2pa.actions"));
    let actions = Vec::from_iter(lists.filter_map(|list| list.value().ok()?["actions"].as_array()).flatten());
    let of_action = |action: &&Value| {
        action["softwareAgent"]
            .as_str()
            .and_then(model_in)
            .or(action["parameters"]["model_name"].as_str().map(String::from))
    };
    let time = |text: &str| text.parse::<jiff::Timestamp>().ok()?.as_second().try_into().ok().map(Time);
    let (stamped, stated) = (
        manifest.time().as_deref().and_then(time),
        actions.iter().filter_map(|action| time(action["when"].as_str()?)).max(),
    );
    Ok(Credential {
        signer: tidy(&manifest.issuer().unwrap_or_default()),
        model: actions
            .iter()
            .find_map(of_action)
            .or_else(|| model_in(manifest.claim_generator()?))
            .as_deref()
            .map(tidy),
        // The signature does not cover its timestamp, so anyone can put one of their own on old media.
        signed_at: if has_passed("timeStamp.trusted") { stamped.or(stated) } else { stated.or(stamped) },
    })
}

fn model_in(agent: &str) -> Option<String> {
    let mut names = agent.split_whitespace().filter_map(|word| word.split('/').next());
    names
        .find(|name| !name.is_empty() && !TOOLS.iter().any(|tool| name.to_lowercase().starts_with(tool)))
        .map(String::from)
}
