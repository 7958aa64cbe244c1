use std::path::PathBuf;

use anyhow::Result;
use regnal_events::Hotkey;

use super::annals::{Annals, AreaFeedback, Feedback as Report, walk};
use crate::{
    output::{Output, Verdict},
    research::moment::AtArg,
};

/// Show where a hotkey's latest entry gains and loses points, area by area. No item is shown
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax feedback https://example.org/log 5FHn...")]
pub struct Feedback {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    hotkey: Hotkey,
    #[command(flatten)]
    at: AtArg,
}

impl Feedback {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let mut annals = Annals::default();
        walk(&self.log, &self.at, |index, state, event| _ = annals.see(index, state, event))?;
        let sittings = annals
            .draws
            .iter()
            .flat_map(|draw| draw.sitters.iter().enumerate().map(move |(place, sitter)| (draw, place, sitter.entry)));
        let own: Vec<_> =
            sittings.filter(|(.., entry)| entry.is_some_and(|entry| entry.hotkey == self.hotkey)).collect();
        let Some(&(.., latest)) = own.last() else {
            output.say(format_args!("{} has had no draw. `regnal explain` says why", self.hotkey))?;
            return Ok(Verdict::Negative);
        };
        let reports: Vec<Report> =
            own.iter().filter(|(.., entry)| *entry == latest).map(|(draw, place, _)| draw.feedback(*place)).collect();
        reports.iter().try_for_each(|report| output.record(report))?;

        let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
        let row = |report: &Report| {
            let gain = report.gain.zip(report.se).map_or("-".into(), |(gain, se)| format!("{gain:+.2} ± {se:.2}"));
            vec![
                report.draw.to_string(),
                report.block.to_string(),
                figure(Some(report.score)),
                report.rival.clone().unwrap_or_default(),
                gain,
            ]
        };
        output.say(&reports[reports.len() - 1].model)?;
        output.table(&["Draw", "Block", "S", "Best other model", "Gain"], reports.iter().map(row))?;
        let mean = |area: &str, of: fn(&AreaFeedback) -> Option<f64>| {
            let values: Vec<_> = reports
                .iter()
                .flat_map(|report| &report.areas)
                .filter(|other| other.area == area)
                .filter_map(of)
                .collect();
            (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
        };
        let columns: [fn(&AreaFeedback) -> Option<f64>; 3] =
            [|area| Some(area.score), |area| area.rival, |area| Some(area.points_lost)];
        let mut areas: Vec<_> = reports[reports.len() - 1]
            .areas
            .iter()
            .map(|area| (&area.area, columns.map(|of| mean(&area.area, of))))
            .collect();
        areas.sort_by(|a, b| b.1[2].unwrap_or_default().total_cmp(&a.1[2].unwrap_or_default()));
        let rows = areas.iter().map(|(area, means)| [area.to_string()].into_iter().chain(means.map(figure)).collect());
        output.table(&["Area, over those draws", "Its score", "Best other model", "Points of S lost"], rows)?;
        for (area, [own, rival, _]) in &areas {
            if let Some((own, rival)) = own.zip(*rival).filter(|(own, rival)| rival - own >= 1.0) {
                output.say(format_args!(
                    "In {area}, another model has shown that {:.1} more is within reach",
                    rival - own
                ))?;
            }
        }
        Ok(Verdict::Done)
    }
}
