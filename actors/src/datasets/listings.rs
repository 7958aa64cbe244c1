//! Each host's way of listing a dataset's files, a page at a time.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use regnal_engine::suite::Source;
use regnal_web::{Url, below};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use ureq::{Body, http::Response};

use super::{Address, Hosts};
use crate::packages::{s3_bucket, segments};

/// A draw sees the first so many of a dataset's files, among the first so many pages.
const MAX_FILES: usize = 100_000;
const MAX_PAGES: usize = 5000;
const MAX_PAGE_BYTES: u64 = 64 << 20;
const MODELSCOPE_PAGE: usize = 100;

pub(super) struct Found {
    pub name: String,
    pub size: u64,
    /// The host's mark of its content.
    pub version: String,
    pub address: Address,
}

/// Files, and the address of the next page.
type Page = (Vec<Found>, Option<Address>);
type Turn<'a> = Box<dyn FnMut(&Address) -> Result<Page> + 'a>;

#[derive(Deserialize)]
struct HubEntry {
    r#type: String,
    path: String,
    #[serde(default)]
    size: u64,
    oid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ModelScopeEntry {
    r#type: String,
    path: String,
    size: u64,
    sha256: Option<String>,
    revision: Option<String>,
}

fn text(response: Response<Body>) -> Result<String> {
    response.into_body().into_with_config().limit(MAX_PAGE_BYTES).read_to_string().map_err(regnal_web::describe)
}

fn json<T: DeserializeOwned>(response: Response<Body>) -> Result<T> {
    serde_json::from_str(&text(response)?).context("the host's answer is not a listing")
}

fn with_query(mut url: Url, pairs: &[(&str, &str)]) -> Url {
    url.query_pairs_mut().extend_pairs(pairs);
    url
}

impl Hosts {
    pub(super) fn list(&self, source: Source, path: &str, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Found>> {
        let path = path.trim().trim_start_matches("s3://").trim_matches('/');
        let parts = segments(path).map_err(|_| anyhow!("`path` is OWNER/NAME, or on S3 BUCKET/PREFIX"))?;
        let (first, mut turn) = match source {
            Source::Hub => self.hub(parts),
            Source::ModelScope => self.modelscope(parts),
            Source::S3 => self.s3(parts),
        }?;
        let (mut next, mut files) = (Some(first), Vec::new());
        for _ in 0..MAX_PAGES {
            let Some(address) = next.take().filter(|_| files.len() < MAX_FILES) else { break };
            let page;
            (page, next) = turn(&address)?;
            files.extend(page.into_iter().filter(|file| is_wanted(&file.name)));
        }
        files.truncate(MAX_FILES);
        Ok(files)
    }

    /// The listing and every part are of one commit, whatever is pushed meanwhile.
    fn hub<'a>(&'a self, repo: Vec<&'a str>) -> Result<(Address, Turn<'a>)> {
        let (hub, api) = (&self.models.hub, below(&self.models.hub, [&["api", "datasets"], &repo[..]].concat()));
        let about: Value =
            self.ask(&Address::Hub(with_query(below(&api, ["revision", "main"]), &[("expand", "sha")])), None, json)?;
        let commit = about["sha"].as_str().context("the hub does not say which commit is its latest")?;
        let (first, files) = (
            with_query(below(&api, ["tree", commit]), &[("recursive", "true")]),
            below(hub, [&["datasets"], &repo[..], &["resolve", commit]].concat()),
        );
        let read = move |response: Response<Body>| {
            let links = response.headers().get("link").and_then(|links| links.to_str().ok()).unwrap_or_default();
            let next = links.split('<').filter_map(|link| link.split_once('>')).find(|(_, role)| role.contains("next"));
            // Only its query is taken, so that our token goes nowhere else.
            let next = next.map(|(next, _)| hub.join(next)).transpose()?.map(|next| next.query().map(String::from));
            let found = |HubEntry { path, size, oid, .. }| Found {
                address: Address::Hub(below(&files, path.split('/'))),
                name: path,
                size,
                version: oid,
            };
            Ok((
                json::<Vec<HubEntry>>(response)?
                    .into_iter()
                    .filter(|entry| entry.r#type == "file")
                    .map(found)
                    .collect(),
                next,
            ))
        };
        let mut page = first.clone();
        let turn = move |address: &Address| {
            let (found, next) = self.ask(address, None, &read)?;
            Ok((
                found,
                next.map(|query| {
                    page.set_query(query.as_deref());
                    Address::Hub(page.clone())
                }),
            ))
        };
        Ok((Address::Hub(first), Box::new(turn)))
    }

    fn modelscope<'a>(&'a self, repo: Vec<&'a str>) -> Result<(Address, Turn<'a>)> {
        let data = move |address: &Address| {
            let mut answer: Value = self.ask(address, None, json)?;
            ensure!(answer["Data"].is_object(), "ModelScope says {}", answer["Message"]);
            Ok(answer["Data"].take())
        };
        let api = below(&self.modelscope, ["api", "v1", "datasets"]);
        let home = below(&api, repo);
        let id = data(&Address::Open(home.clone()))?["Id"].as_u64().context("ModelScope gives it no id")?.to_string();
        let page = move |number: usize| {
            let (number, size) = (number.to_string(), MODELSCOPE_PAGE.to_string());
            let query = [
                ("Revision", "master"),
                ("Root", "/"),
                ("Recursive", "True"),
                ("PageNumber", &number),
                ("PageSize", &size),
            ];
            Address::Open(with_query(below(&api, [&id, "repo", "tree"]), &query))
        };
        let (first, mut number) = (page(1), 1);
        let turn = move |address: &Address| {
            let entries = Option::<Vec<ModelScopeEntry>>::deserialize(&data(address)?["Files"])?.unwrap_or_default();
            number += 1;
            let next = (entries.len() >= MODELSCOPE_PAGE).then(|| page(number));
            let found = |ModelScopeEntry { path, size, sha256, revision, .. }| Found {
                address: Address::Open(with_query(
                    below(&home, ["repo"]),
                    &[("Revision", "master"), ("FilePath", &path)],
                )),
                name: path,
                size,
                version: sha256.filter(|hash| !hash.is_empty()).or(revision).unwrap_or_default(),
            };
            Ok((entries.into_iter().filter(|entry| entry.r#type != "tree").map(found).collect(), next))
        };
        Ok((first, Box::new(turn)))
    }

    fn s3<'a>(&'a self, path: Vec<&'a str>) -> Result<(Address, Turn<'a>)> {
        let bucket = Arc::new(s3_bucket(&self.models, path[0].into())?);
        let prefix = String::from_iter(path[1..].iter().flat_map(|part| [*part, "/"]));
        let query = vec![("list-type", "2".into()), ("prefix", prefix.clone())];
        let first = Address::S3(bucket.clone(), String::new(), query.clone());
        let turn = move |address: &Address| {
            let listing = self.ask(address, None, text)?;
            let listing = roxmltree::Document::parse(&listing).context("the host's answer is not a listing")?;
            let field = |node: roxmltree::Node, name: &str| {
                Some(node.children().find(|child| child.has_tag_name(name))?.text()?.to_owned())
            };
            let found = |object| {
                let (key, size) = (field(object, "Key")?, field(object, "Size")?.parse().ok()?);
                let (name, version) = (key.strip_prefix(&prefix)?.into(), field(object, "ETag")?);
                Some(Found { name, size, version, address: Address::S3(bucket.clone(), key, Vec::new()) })
            };
            let objects = listing.root_element().children().filter(|node| node.has_tag_name("Contents"));
            let next = |token| {
                Address::S3(
                    bucket.clone(),
                    String::new(),
                    [query.clone(), vec![("continuation-token", token)]].concat(),
                )
            };
            Ok((
                objects.map(found).collect::<Option<_>>().context("the listing lacks a key, a size or a tag")?,
                field(listing.root_element(), "NextContinuationToken").map(next),
            ))
        };
        Ok((first, Box::new(turn)))
    }
}
