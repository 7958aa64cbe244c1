//! `compare`, `report`, `leaderboard` and `tables`.

use std::{env, fs, path::Path, process::Command};

use fastrand::Rng;
use serde_json::Value;

use crate::{
    common::{Desk, Ran},
    dishonest::honest,
    node::{HEAD, submit},
};

fn near(value: &Value, expected: f64, within: f64) -> bool {
    (value.as_f64().unwrap() - expected).abs() <= within
}

/// The figures of BitMind's holdout report.
const PUBLISHED: &str = "Image Label,Source,Sample Size,Accuracy
Real,Google Images,5000,86.04%
Fake,Flickr,1000,83.33%
Fake,Reddit,1000,83.40%
Fake,Mobius,1000,96.6%
Fake,SDXL,1000,94.68%
Fake,Flux,1000,92.07%
Fake,RealVisXL,1000,87.46%
Combined,All,11000,12.34%
";

#[test]
fn the_published_table_combines_to_its_figure_however_it_is_saved() {
    let desk = Desk::new();
    let european = PUBLISHED.replace(',', ";").replace('.', ",").replace("5000", "5.000").replace('\n', "\r\n\r\n");
    let piped = PUBLISHED.replace(',', " | ").replacen('\n', "\n---|---|---|---\n", 1);
    for text in [
        PUBLISHED.into(),
        format!("\u{feff}Holdout results\r\n{european}"),
        PUBLISHED.to_uppercase().replace(',', "\t"),
        piped,
    ] {
        desk.write("table.csv", text);
        desk.run("report table.csv").exits(0).says(&["86.04% (85.1 to 87.0)", "Combined", "11000", "87.98%"]);
    }
    for (text, cause) in [
        (PUBLISHED.replace("86.04%", "86.04"), "line 2: write the accuracy as"),
        (PUBLISHED.replace("5000", "5,000"), "more cells than the header"),
        (PUBLISHED.replace("Real,", "Genuine,"), "is not real, fake"),
        ("label,prediction,probability\nreal,real,0.99\n".into(), "contradicts"),
        ("filename,label,prediction\na,real,0\na,real,0\n".into(), "listed twice"),
        ("a,b\n1,2\n".into(), "no header with `label`"),
    ] {
        desk.write("table.csv", text);
        desk.run("report table.csv").exits(2).says(&[cause]);
    }
}

#[test]
fn a_total_is_ignored_in_any_column_and_a_missing_prediction_is_counted() {
    let desk = Desk::new();
    desk.write("table.csv", "source,label,samples,accuracy\na,real,10,0.5\nTotal,,10,0.5\n");
    desk.run("report table.csv").exits(0).says(&["Combined", "10", "50.00%"]);
    desk.write("table.csv", "label,prediction\nreal,real\nfake,\nfake\n");
    desk.run("report table.csv").exits(0).says(&["2 more samples have no prediction"]);
}

fn predictions(desk: &Desk, name: &str, mut fake: impl FnMut(usize, bool) -> f64) {
    let rows = (0..4000).map(|index| format!("s{},{},{}\n", index / 2000, index % 2, fake(index, index % 2 == 1)));
    desk.write(name, "source,label,prediction\n".to_owned() + &rows.collect::<String>());
}

#[test]
fn compare_pairs_its_samples_and_an_ensemble_is_no_better_than_its_members_allow() {
    let (desk, mut rng) = (Desk::new(), Rng::with_seed(0));
    let belief = |is_right: bool, is_fake: bool| if is_right == is_fake { 0.8 } else { 0.2 };
    // The two differ on 40 samples alone, which an unpaired interval, of 0.018 each way, would hide.
    predictions(&desk, "a.csv", |index, is_fake| belief(index % 5 > 0, is_fake));
    predictions(&desk, "b.csv", |index, is_fake| belief(index % 5 > 0 && index % 100 != 1, is_fake));
    predictions(&desk, "noise.csv", |_, _| rng.f64());
    let compared = desk.run("compare a.csv b.csv --json").exits(0).lines().remove(0);
    let (all, reach) = (&compared["slices"][0], 1.96 * (0.01_f64 * 0.99 / 4000.0).sqrt());
    assert!(
        all["only_first_right"] == 40 && all["only_second_right"] == 0 && near(&all["accuracy"]["lead"], 0.01, 1e-9),
        "{all}"
    );
    assert!(
        near(&all["accuracy"]["interval"][0], 0.01 - reach, 6e-4)
            && near(&all["accuracy"]["interval"][1], 0.01 + reach, 6e-4),
        "{all}"
    );
    assert!(compared["score"]["p_no_lead"] == 0.0 && compared["disagreements"][0]["label"] == "fake");
    assert_eq!(desk.run("compare a.csv a.csv --json").lines()[0]["score"]["p_no_lead"], 1.0);

    let reports = desk.run("report a.csv noise.csv --ensemble --json").exits(0).lines();
    let bin = &reports[0]["calibration"][0];
    assert!(near(&bin["confidence"], 0.8, 1e-9) && near(&bin["accuracy"], 0.8, 1e-9), "{bin}");
    assert!(
        near(&reports[2]["weights"][0][1], 1.0, 0.05) && near(&reports[2]["combined"]["accuracy"], 0.8, 0.005),
        "{}",
        reports[2]
    );
    desk.write("short.csv", "source,label,prediction\ns0,real,real\n");
    desk.run("compare a.csv short.csv").exits(2).says(&["different numbers of samples"]);
}

#[test]
fn a_logs_runs_give_the_recorded_scores_and_sealed_outputs_only_on_request() {
    let desk = honest();
    let board = desk.run("leaderboard data --json").exits(0).lines();
    assert_eq!(
        board.iter().map(|line| format!("{} {}", line["version"], line["model"])).collect::<Vec<_>>(),
        ["1 \"resnet\"", "1 \"convnext-a\"", "2 \"convnext-a\""]
    );
    let compare =
        |more: &str| desk.run(&format!("compare resnet CONVNEXT-A --json --log {more}")).exits(0).lines().remove(0);
    let (public, whole) = (compare("data"), compare("data --sealed"));
    assert!(public["samples"].as_u64() < whole["samples"].as_u64() && public == compare("data/export --sealed"));
    assert!(near(&whole["score"]["first"], board[0]["score"].as_f64().unwrap(), 1e-9), "{whole}");
    desk.run("compare resnet convnext-a --log data --at 399").exits(2).says(&["sealed"]);
    desk.run("compare resnet nobody --log data").exits(2).says(&["regnal leaderboard"]);
    desk.run("report convnext-a --log data").exits(0).says(&["v2", "-holdout-", "Combined", "no calibration"]);

    desk.run("eval --suite week-1.yaml --model models/resnet --model models/convnext-a --outputs out").exits(0);
    desk.run("compare out/resnet.jsonl out/convnext-a.jsonl").exits(0).says(&["a lead of +", "Disagreement in"]);
    desk.run("tables data public").exits(0);
    let outputs = fs::read_to_string(desk.path("public/outputs.csv")).unwrap();
    assert!(outputs.lines().count() > 100 && !outputs.contains("holdout"));
    desk.run("tables data public").exits(2).says(&["empty folder"]);
}

#[test]
fn a_crowning_is_tested_for_noise_and_a_name_that_is_a_formula_stays_text() {
    let desk = Desk::furnished();
    let settings = fs::read_to_string(desk.path("models/resnet/model_config.yaml")).unwrap();
    desk.write("models/resnet/model_config.yaml", settings.replacen("resnet", "'=1+1'", 1));
    desk.write("s.toml", [HEAD, &submit(10, "bob", "models/convnext-a"), &submit(20, "eve", "models/resnet")].concat());
    desk.run("simulate s.toml --data data").exits(0);
    desk.run("compare --log data").exits(0).says(&["=1+1 over convnext-a", "sealed"]);
    let crowning = desk.run("compare --log data --sealed --json").exits(0).lines().remove(0);
    assert!(
        near(&crowning["at_hand"]["lead"], crowning["lead"].as_f64().unwrap(), 1e-9)
            && near(&crowning["at_hand"]["p_no_lead"], 0.0, 0.1),
        "{crowning}"
    );
    let reigns = |level: f64| {
        desk.run(&format!("what-if data --sealed --json --significance {level}"))
            .exits(0)
            .lines()
            .iter()
            .filter(|line| line["lane"].is_string())
            .count()
    };
    let chance = crowning["at_hand"]["p_no_lead"].as_f64().unwrap();
    assert_eq!([reigns(chance * 1.01), reigns(chance * 0.99)], [2, 1]);
    desk.run("what-if data --significance 0.05").exits(1).says(&["stops at block 22", "sealed"]);
    desk.run("eval --suite week-2.yaml --kings data").exits(0).says(&["convnext-a", "=1+1"]);
    desk.run("tables data out").exits(0);
    for table in ["submissions", "runs", "reigns"] {
        let text = fs::read_to_string(desk.path(format!("out/{table}.csv"))).unwrap();
        assert!(text.contains(",'=1+1,") && !text.contains(",=1"), "{text}");
    }
}

#[test]
#[ignore = "needs pandas, pyarrow and DuckDB in REGNAL_SDK_PYTHON"]
fn pandas_and_duckdb_read_the_tables() {
    let desk = honest();
    ["csv", "parquet"]
        .iter()
        .for_each(|format| _ = desk.run(&format!("tables data {format} --format {format} --sealed")).exits(0));
    let mut python = Command::new(env::var_os("REGNAL_SDK_PYTHON").expect("REGNAL_SDK_PYTHON is set"));
    Ran::of(python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/tables.py")).current_dir(desk.path("")))
        .exits(0);
}
