//! What each path of the API answers, and the description that is made from the same table.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::StatusCode;
use regnal_events::{Hotkey, Rulebook, weights::share_in};
use serde_json::{Map, Value, json};

use super::{
    index::{Index, Miner},
    shown::{Run, Shown},
};
use crate::research::{
    explain::{self, Explanation},
    history::Dated,
    moment::Utc,
};

const USUAL_LIMIT: u64 = 50;
const MAX_LIMIT: u64 = 1000;

type Answer = Result<Value, (StatusCode, String)>;

pub struct Route<R: Shown> {
    pub path: &'static str,
    summary: &'static str,
    /// Besides `offset` and `limit`, if it is paged.
    filters: &'static [&'static str],
    is_paged: bool,
    pub answer: fn(&Index<R>, &Query) -> Answer,
}

/// The path's last part, and the query's fields.
pub struct Query {
    pub id: String,
    pub fields: BTreeMap<String, String>,
}

pub fn routes<R: Shown>() -> [Route<R>; 8] {
    [
        Route {
            path: "/api/summary",
            summary: "The checkpoint, kings, weights, versions, waits, remote workers and alarms",
            filters: &[],
            is_paged: false,
            answer: summary,
        },
        Route { path: "/api/reigns", summary: "Reigns, newest first", filters: &[], is_paged: true, answer: reigns },
        Route {
            path: "/api/runs",
            summary: "Scored runs: newest first or, of one version, best first",
            filters: &["lane", "version"],
            is_paged: true,
            answer: runs,
        },
        Route {
            path: "/api/runs/{id}",
            summary: "The run in that event, with its figures by dataset",
            filters: &[],
            is_paged: false,
            answer: run,
        },
        Route {
            path: "/api/queue",
            summary: "Submissions that await a verdict, in their order, with reasons",
            filters: &[],
            is_paged: true,
            answer: queue,
        },
        Route {
            path: "/api/hotkeys",
            summary: "Hotkeys, latest active first. `q` is part of an address or a model's name",
            filters: &["q"],
            is_paged: true,
            answer: hotkeys,
        },
        Route {
            path: "/api/hotkeys/{id}",
            summary: "What `regnal explain` says of that hotkey, and its runs",
            filters: &[],
            is_paged: false,
            answer: hotkey,
        },
        Route {
            path: "/api/events",
            summary: "The log, oldest first. `offset` is an event's number",
            filters: &[],
            is_paged: true,
            answer: events,
        },
    ]
}

impl Query {
    fn number(&self, name: &str) -> Result<Option<u64>, (StatusCode, String)> {
        let number = self.fields.get(name).map(|text| text.parse()).transpose();
        number.map_err(|_| (StatusCode::BAD_REQUEST, format!("`{name}` must be a whole number")))
    }

    fn span(&self) -> Result<(usize, usize), (StatusCode, String)> {
        let limit = self.number("limit")?.unwrap_or(USUAL_LIMIT);
        if limit > MAX_LIMIT {
            return Err((StatusCode::BAD_REQUEST, format!("`limit` is at most {MAX_LIMIT}; page with `offset`")));
        }
        Ok((self.number("offset")?.unwrap_or(0) as usize, limit as usize))
    }

    fn page<T>(&self, all: &[T], show: impl Fn(&T) -> Value) -> Answer {
        let (offset, limit) = self.span()?;
        let items: Vec<_> = all.iter().skip(offset).take(limit).map(show).collect();
        Ok(json!({"total": all.len(), "offset": offset, "items": items}))
    }
}

fn missing(what: &str) -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, format!("the log has no such {what}"))
}

fn summary<R: Shown>(index: &Index<R>, _: &Query) -> Answer {
    let (fold, attested) = (&index.fold, index.history.attested());
    let (state, chain) = (&fold.state, fold.state.chain());
    let kings = state.kings();
    let kings: Vec<_> = kings
        .map(|king| {
            let runs = fold.miners.get(&king.hotkey.to_string()).into_iter().flat_map(|miner| miner.runs.iter().rev());
            let latest = runs.map(|run| &fold.runs[*run]).find(|run| run.score.is_some());
            json!({"reign": Dated::of(&king, &fold.calendar), "run": latest.map(|run| brief(index, run))})
        })
        .collect();
    let waits = fold.waits.iter().map(|(stage, waits)| {
        let mut waits = waits.clone();
        waits.sort_unstable();
        let [p50, p90, p99] = [50, 90, 99].map(|percentile| waits[(waits.len() * percentile).div_ceil(100) - 1]);
        json!({"stage": stage, "count": waits.len(), "p50": p50, "p90": p90, "p99": p99})
    });
    let versions = R::versions(&fold.annals)
        .into_iter()
        .map(|(lane, version, block)| json!({"lane": lane, "version": version, "block": block}));
    let roster = state.roster();
    let workers = roster
        .records()
        .iter()
        .map(|(key, record)| json!({"key": key, "record": record, "set_aside": roster.is_set_aside(key)}));
    Ok(json!({
        "events": index.size(), "root": attested.checkpoint.root, "checkpoint": attested.note, "validator": attested.identity.hotkey(),
        "netuid": chain.subnet().map(|subnet| subnet.netuid), "shadow": state.role().shadow, "paused": chain.is_paused(),
        "block": chain.block(), "utc": chain.head().map(Utc::of), "trouble": index.trouble, "alarms": state.alarms(),
        "kings": kings, "queue": state.queue().len(), "rulebook": R::NAME, "terms": R::terms(state),
        "weights": weights(index), "applied_at": state.sending().applied.as_ref().map(|(block, _)| block),
        "versions": versions.collect::<Vec<_>>(), "waits": waits.collect::<Vec<_>>(),
        "workers": workers.collect::<Vec<_>>(),
    }))
}

fn weights<R: Shown>(index: &Index<R>) -> Vec<Value> {
    let (chain, sending) = (index.fold.state.chain(), index.fold.state.sending());
    let intended = index.fold.state.payout().resolve(chain).unwrap_or_default();
    let applied = sending.applied.as_ref().map_or(&[][..], |(_, row)| row);
    let uids: BTreeSet<_> =
        intended.iter().map(|weight| weight.uid).chain(applied.iter().map(|(uid, _)| *uid)).collect();
    let row = |uid| {
        let hotkey = chain.holder(uid).copied();
        json!({
            "uid": uid, "hotkey": hotkey, "burn": hotkey.is_some() && hotkey == chain.owner(),
            "intended": intended.iter().find(|weight| weight.uid == uid).map_or(0.0, |weight| weight.share),
            "applied": share_in(applied, uid),
        })
    };
    uids.into_iter().map(row).collect()
}

fn reigns<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let reigns: Vec<_> = Rulebook::reigns(index.fold.state.rulebook()).into_iter().rev().collect();
    query.page(&reigns, |reign| json!(Dated::of(reign, &index.fold.calendar)))
}

fn brief<R: Shown>(index: &Index<R>, run: &Run) -> Value {
    json!({
        "event": run.event, "block": run.block, "utc": index.fold.calendar.time(run.block), "hotkey": run.hotkey, "model": run.model,
        "lane": run.lane, "version": run.version, "kind": run.kind, "score": run.score,
    })
}

fn runs<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let lane = query.fields.get("lane").map(|lane| lane.to_lowercase());
    if lane.as_ref().is_some_and(|lane| !R::LANES.contains(&lane.as_str())) {
        return Err((StatusCode::BAD_REQUEST, format!("`lane` is one of: {}", R::LANES.join(", "))));
    }
    let version = query.number("version")?;
    let is_wanted = |run: &&Run| {
        run.score.is_some()
            && lane.as_ref().is_none_or(|lane| *lane == run.lane)
            && version.is_none_or(|version| version == u64::from(run.version))
    };
    let newest_first = index.fold.runs.iter().rev().filter(is_wanted);
    let mut runs: Vec<_> = newest_first.collect();
    if version.is_some() {
        // A run that was struck out gives way to its repeat.
        let mut seen = BTreeSet::new();
        runs.retain(|run| seen.insert((run.submitted, run.hotkey)));
        runs.sort_by(|a, b| {
            b.score.unwrap_or_default().total_cmp(&a.score.unwrap_or_default()).then(a.submitted.cmp(&b.submitted))
        });
    }
    query.page(&runs, |run| brief(index, run))
}

fn run<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let runs = &index.fold.runs;
    let found = query.id.parse().ok().and_then(|event: u64| runs.binary_search_by_key(&event, |run| run.event).ok());
    let run = &runs[found.ok_or_else(|| missing("run"))?];
    let steps = index.fold.miners.get(&run.hotkey.to_string()).map_or(&[][..], |miner| &miner.steps);
    let steps: Vec<_> = steps.iter().filter(|step| step.event >= run.event && step.block == run.block).collect();
    let mut page = R::detail(&index.fold.annals, &index.history, run);
    (page["run"], page["steps"]) = (brief(index, run), json!(steps));
    Ok(page)
}

fn queue<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let state = &index.fold.state;
    query.page(&state.queue(), |waiting| {
        let reasons = state.rulebook().standing(state.chain(), &state.chain().heir(waiting.hotkey, waiting.block));
        json!({"hotkey": waiting.hotkey, "block": waiting.block, "model": waiting.model, "stage": waiting.stage,
            "coldkey": state.chain().tenure(&waiting.hotkey).map(|tenure| tenure.coldkey), "reasons": reasons})
    })
}

fn hotkeys<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let (fold, wanted) =
        (&index.fold, query.fields.get("q").map(|text| text.trim().to_lowercase()).unwrap_or_default());
    let model = |miner: &Miner| miner.runs.last().map(|run| fold.runs[*run].model.as_str());
    let has = |text: &str| wanted.is_empty() || text.to_lowercase().contains(&wanted);
    let mut miners: Vec<_> =
        fold.miners.iter().filter(|(address, miner)| has(address) || model(miner).is_some_and(has)).collect();
    miners.sort_by_key(|(_, miner)| std::cmp::Reverse(miner.steps.last().map(|step| step.event)));
    let payout = fold.state.payout();
    query.page(&miners, |(address, miner)| {
        let share = payout.shares.get(&miner.hotkey).unwrap_or(&0.0);
        json!({"hotkey": address, "uid": fold.state.chain().uid(&miner.hotkey), "model": model(miner), "share": share, "latest": miner.steps.last(),
            "status": R::status(&fold.state, &miner.hotkey)})
    })
}

fn hotkey<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let miner = query
        .id
        .parse::<Hotkey>()
        .ok()
        .and_then(|hotkey| index.fold.miners.get(&hotkey.to_string()))
        .ok_or_else(|| missing("hotkey"))?;
    let explanation: Explanation = explain::explanation(&index.fold.state, miner.hotkey, miner.steps.clone());
    let runs: Vec<_> = miner.runs.iter().rev().map(|run| brief(index, &index.fold.runs[*run])).collect();
    Ok(json!({"explanation": explanation, "runs": runs}))
}

fn events<R: Shown>(index: &Index<R>, query: &Query) -> Answer {
    let (offset, limit) = query.span()?;
    let events = index
        .events(offset as u64, limit)
        .map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "the log cannot be read just now".into()))?;
    let item = |(number, event)| {
        let (block, utc) = index.fold.when(number).unzip();
        json!({"event": number, "block": block, "utc": utc, "sentence": index.fold.sentences.get(&number), "content": event})
    };
    Ok(json!({"total": index.size(), "offset": offset, "items": events.into_iter().map(item).collect::<Vec<_>>()}))
}

pub fn description<R: Shown>() -> Value {
    let parameter = |place: &str, name: &str, schema: Value| json!({"in": place, "name": name, "required": place == "path", "schema": schema});
    let reply = |description: &str, media: &str, schema: &Value| json!({"description": description, "content": {media: {"schema": schema}}});
    let (text, count) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 0}));
    let page = json!({"type": "object", "properties": {"total": count, "offset": count, "items": {"type": "array", "items": {"type": "object"}}}});
    let error = reply("What is wrong", "application/json", &json!({"type": "object", "properties": {"error": text}}));
    let mut paths = Map::new();
    for Route { path, summary, filters, is_paged, .. } in routes::<R>() {
        let mut parameters: Vec<_> = filters.iter().map(|name| parameter("query", name, text.clone())).collect();
        parameters.extend(path.contains("{id}").then(|| parameter("path", "id", text.clone())));
        if is_paged {
            let limit = json!({"type": "integer", "minimum": 0, "maximum": MAX_LIMIT, "default": USUAL_LIMIT});
            parameters.extend([parameter("query", "offset", count.clone()), parameter("query", "limit", limit)]);
        }
        let answer =
            reply(summary, "application/json", &if is_paged { page.clone() } else { json!({"type": "object"}) });
        paths.insert(path.into(), json!({"get": {"summary": summary, "parameters": parameters, "responses": {"200": answer, "default": error}}}));
    }
    let summary = "Server-sent events: the log's number of events, at once and whenever it grows";
    paths.insert(
        "/api/stream".into(),
        json!({"get": {"summary": summary, "responses": {"200": reply(summary, "text/event-stream", &text)}}}),
    );
    json!({"openapi": "3.1.0", "info": {"title": "Regnal", "version": env!("CARGO_PKG_VERSION")}, "paths": paths})
}
