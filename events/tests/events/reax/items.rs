//! Reading items, drawing them, and comparing answers.

use std::collections::BTreeSet;

use fastrand::Rng;
use regnal_events::{
    Digest,
    reax::{Answer, Item, Part, Plan, Scale, Uses, evaluation::likeness::Likeness},
};
use serde_json::{Value, json};

use super::track::rules;

fn line(id: &str, task_type: &str, part: &str, options: usize) -> Value {
    let criteria: Value = (0..options).map(|option| (format!("k{option:03}"), format!("text {option}"))).collect();
    let question = json!({"instructions": format!("Of {options} options, {options}0 moves and {options} days"), "criteria": criteria, "expected": "k001"});
    json!({"id": id, "tier": "mirror", "part": part, "area": "tools", "task_type": task_type, "gold": false, "idk": task_type == "omniscience", "questions": [question]})
}

fn item(id: &str, task_type: &str, part: &str, options: usize) -> Item {
    Item::parse(&line(id, task_type, part, options).to_string()).unwrap()
}

#[test]
fn a_state_is_shown_as_python_dumps_it() {
    let state = r#"{"b": [1E16, 1e15, 0.00001, 0.0001, -0, -0.0, 2.50, 123456789012345678901234567890], "a": "\u00e9\u007f\u001f\/", "b2": {}, "a": [[], true]}"#;
    let item =
        Item::parse(&line("a", "t", "T", 2).to_string().replacen('{', &format!("{{\"state\": {state},"), 1)).unwrap();
    assert_eq!(
        item.state,
        r#"{"b": [1e+16, 1000000000000000.0, 1e-05, 0.0001, 0, -0.0, 2.5, 123456789012345678901234567890], "a": [[], true], "b2": {}}"#
    );
}

#[test]
fn a_file_of_items_names_the_line_that_is_wrong() {
    let with = |key: &str, value: Value| {
        let mut second = line("b", "t", "T", 2);
        *second.pointer_mut(key).unwrap() = value;
        Item::parse_all(&format!("\u{feff}{}\r\n\r\n{second}\r\n", line("a", "t", "T", 2)))
    };
    assert_eq!(with("/id", json!("0")).unwrap().iter().map(|item| &item.id).collect::<Vec<_>>(), ["0", "a"]);
    for (key, value, cause) in [
        ("/id", json!("a"), "has this id"),
        ("/gold", json!(true), "another area, part or `gold`"),
        ("/idk", json!(true), "omniscience"),
        ("/task_type", json!("wildguard"), "three questions"),
        ("/questions/0/expected", json!("z"), "not among the criteria"),
        ("/questions/0/criteria", json!({"k001": "only"}), "2 to 255"),
        ("/area", json!("sport"), "unknown variant"),
    ] {
        let problem = with(key, value).unwrap_err().0;
        assert!(problem.starts_with("line 3: ") && problem.contains(cause), "{problem}");
    }
}

#[test]
fn a_question_with_too_many_options_keeps_the_expected_one_and_their_order() {
    for (task_type, options, seed) in [("t", 27, 0), ("t", 255, 1), ("omniscience", 26, 2), ("omniscience", 90, 3)] {
        let reduce = |seed| item("a", task_type, "T", options).reduced(&Digest([seed; 32])).questions.remove(0);
        let (question, has_idk) = (reduce(seed), task_type == "omniscience");
        let keys = ('A'..='Z').take(26 - usize::from(has_idk)).map(String::from).chain(has_idk.then(|| "idk".into()));
        assert!(question.keys().eq(keys) && question.options.contains(&(question.expected.clone(), "text 1".into())));
        assert!(
            question.options.iter().filter_map(|(_, text)| text.strip_prefix("text ")?.parse::<u8>().ok()).is_sorted()
        );
        assert_eq!(question.instructions, format!("Of 26 options, {options}0 moves and {options} days"));
        assert!(question == reduce(seed) && (options < 90 || question != reduce(9)));
    }
    assert_eq!(item("a", "t", "T", 26).reduced(&Digest::default()), item("a", "t", "T", 26));
}

#[test]
fn draws_take_the_least_used_items_avoid_what_they_must_and_run_out_when_they_say() {
    let mut plan = Plan::of(
        &rules(),
        &Scale { areas: serde_json::from_value(json!({"tools": 1.0, "arts": 0.0})).unwrap(), ..Scale::default() },
    );
    (plan.sizes.same_skill, plan.sizes.new_domain, plan.sizes.public, plan.sizes.uses) = (24, 12, 3, 3);
    let kinds = [("a", "T", 60), ("b", "T", 48), ("c", "N", 50), ("d", "pub", 4)];
    let pool: Vec<_> = kinds
        .iter()
        .flat_map(|&(kind, part, count)| (0..count).map(move |index| item(&format!("{kind}{index:02}"), kind, part, 2)))
        .collect();
    let (mut uses, mut avoided) = (Uses::default(), BTreeSet::new());
    for draw in 0..12 {
        assert_eq!(plan.draws_left(&pool, &uses), Ok(12 - draw));
        let sheet = plan.draw(&pool, Digest([draw as u8; 32]), uses, &avoided).unwrap();
        let private = || sheet.items.iter().filter(|item| item.kind.part != Part::Public);
        assert!(sheet.items.len() == 39 && private().all(|item| !avoided.contains(&item.id)));
        let counts: BTreeSet<_> =
            pool.iter().filter(|item| item.kind.name == "b").map(|item| sheet.uses.of(item)).collect();
        assert!(counts.last().unwrap() - counts.first().unwrap() <= 1);
        (avoided, uses) = (private().map(|item| item.id.clone()).collect(), sheet.uses);
    }
    assert!(plan.draw(&pool, Digest::default(), uses, &BTreeSet::new()).unwrap_err().0.contains("0 items left"));
}

#[test]
fn a_recalibrated_copy_answers_like_its_original_and_another_model_does_not() {
    let items: Vec<_> = (0..300).map(|index| item(&index.to_string(), "t", "T", 4)).collect();
    let answers = |seed, temperature: f64, noise: f64| -> Vec<Answer> {
        let (mut rng, mut jitter) = (Rng::with_seed(seed), Rng::with_seed(9));
        let mut answer = |_| {
            let logits: Vec<f64> = (0..4).map(|_| 12.0 * rng.f64() + noise * jitter.f64()).collect();
            Some(regnal_events::reax::evaluation::prompt::probabilities(logits.into_iter(), temperature))
        };
        items.iter().map(&mut answer).collect()
    };
    let to_original = |other: Vec<Answer>| Likeness::of(&items, &answers(1, 2.0, 0.0), &other);
    assert!(to_original(answers(1, 4.0, 0.0)).bits < 1e-9);
    // Past the powers that are tried, the ranks still give it away.
    let blunt = to_original(answers(1, 8.0, 0.0));
    assert!(blunt.bits > rules().copies.twin_bits && blunt.is_twin(&rules().copies), "{blunt:?}");
    assert!(to_original(answers(1, 0.9, 0.2)).is_twin(&rules().copies));
    assert!(
        !to_original(answers(1, 2.0, 3.0)).is_twin(&rules().copies)
            && !to_original(answers(2, 2.0, 0.0)).is_twin(&rules().copies)
    );
    assert!(!to_original(vec![None; 300]).is_twin(&rules().copies));
}
