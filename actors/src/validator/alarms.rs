//! What needs a person, and telling them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use regnal_events::Alarm;
use serde_json::json;
use tokio::{task::spawn_blocking, time::sleep};
use tracing::{info, warn};
use url::Url;

use super::Running;
use crate::Competition;

const CHECK_EVERY: Duration = Duration::from_millis(500);
const WEBHOOK_RETRY: Duration = Duration::from_secs(30);

impl<R: Competition> Running<R> {
    pub(super) fn alarms(&self) -> Vec<Alarm> {
        let (view, vitals) = (self.view.borrow().clone(), self.vitals.borrow());
        let mut alarms = view.state.alarms();
        let stall = self.stall().map(|still| format!("no endpoint has finalized a block for {} s", still.as_secs()));
        let chain = vitals.chain_trouble.clone().or(stall);
        alarms.extend(chain.map(|trouble| Alarm::new("chain", format!("the chain is not being followed: {trouble}"))));
        alarms.extend(self.fleet.iter().flat_map(|fleet| fleet.report().alarms));
        alarms.extend(vitals.disk_trouble.as_ref().map(|trouble| Alarm::new("disk", trouble)));

        if let Some(standing) = vitals.standing.as_ref().filter(|_| !view.state.role().shadow)
            && let Some(left) = standing.active_until().map(|until| until.since(standing.epochs.best))
            && left.0 < standing.activity_cutoff.0 / 2
        {
            let when = if left.0 == 0 { "no longer count".into() } else { format!("stop counting in {left} blocks") };
            alarms.push(Alarm::new("inactivity", format!("the validator's weights {when}, since none have been set")));
        }
        alarms
    }
}

/// Logs each alarm as it opens and closes, and tells the webhook.
pub(super) async fn announce<R: Competition>(running: &Running<R>) {
    let log = watch(running, async |alarm, is_open| {
        if is_open {
            warn!(alarm = alarm.key, "ALARM: {}", alarm.text)
        } else {
            info!(alarm = alarm.key, "The alarm has cleared")
        }
        true
    });
    let Some(url) = &running.config.monitor.webhook else { return log.await };
    let webhook = watch(running, async |alarm, is_open| {
        let (url, alarm, netuid) = (url.clone(), alarm.clone(), running.config.chain.netuid);
        let posted = spawn_blocking(move || post(&url, netuid, &alarm, is_open)).await;
        let Err(error) = posted.map_err(anyhow::Error::from).flatten() else { return true };
        warn!("The webhook was not told of an alarm, and will be tried again: {error:#}");
        sleep(WEBHOOK_RETRY).await;
        false
    });
    tokio::join!(log, webhook);
}

/// Tells of each change until `tell` says that it got through.
async fn watch<R: Competition>(running: &Running<R>, tell: impl AsyncFn(&Alarm, bool) -> bool) {
    let mut told = BTreeMap::<String, Alarm>::new();
    loop {
        let open = running.alarms();
        for alarm in &open {
            if !told.contains_key(&alarm.key) && tell(alarm, true).await {
                told.insert(alarm.key.clone(), alarm.clone());
            }
        }
        for alarm in told.clone().into_values().filter(|old| open.iter().all(|alarm| alarm.key != old.key)) {
            if tell(&alarm, false).await {
                told.remove(&alarm.key);
            }
        }
        sleep(CHECK_EVERY).await;
    }
}

/// Slack reads `text`, and Discord `content`.
fn post(url: &Url, netuid: u16, alarm: &Alarm, is_open: bool) -> Result<()> {
    let line = format!("regnal, subnet {netuid}, {}: {:.1500}", if is_open { "ALARM" } else { "cleared" }, alarm.text);
    let body = json!({
        "alarm": alarm.kind(),
        "key": alarm.key,
        "open": is_open,
        "netuid": netuid,
        "text": line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "content": line,
        "allowed_mentions": {"parse": []},
    });
    let request = regnal_web::agent().post(url.as_str()).content_type("application/json");
    let status = request.send(body.to_string()).map_err(regnal_web::describe)?.status();
    ensure!(status.is_success(), "it answers {status}");
    Ok(())
}
