//! What the command says of itself.

use std::{fs, path::Path};

use crate::common::{Desk, files};

/// Each command that has none under it, with its help.
fn commands(desk: &Desk, path: &str) -> Vec<(String, String)> {
    let help = desk.run(&format!("{path} --help")).exits(0).stdout;
    let Some((_, list)) = help.split_once("Commands:\n") else { return vec![(path.trim().into(), help)] };
    let names = list.lines().take_while(|line| !line.is_empty()).filter_map(|line| line[2..].split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .flat_map(|name| commands(desk, &format!("{path} {name}")))
        .collect()
}

#[test]
fn every_command_has_an_example_and_no_example_or_page_shows_an_option_that_is_not_there() {
    let (commands, root) = (commands(&Desk::new(), ""), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let pages = files(&root.join("docs"))
        .into_iter()
        .chain([root.join("README.md")])
        .filter_map(|page| fs::read_to_string(page).ok());
    let (mut checked, mut wrong) = (0, Vec::new());
    for text in pages.chain(commands.iter().map(|(_, help)| help.clone())) {
        for shown in text.split("regnal ").skip(1).filter_map(|rest| rest.split(['`', '\n', '#', '|', '&']).next()) {
            let is_it = |(name, _): &&(String, String)| format!("{shown} ").starts_with(&format!("{name} "));
            let Some((_, help)) = commands.iter().find(is_it) else { continue };
            let options = |text| {
                str::split(text, |c: char| c != '-' && !c.is_alphanumeric()).filter(|word| word.starts_with("--"))
            };
            let known =
                Vec::from_iter(help.lines().filter(|line| line.trim().starts_with(['-', '['])).flat_map(options));
            wrong.extend(
                options(shown).filter(|option| !known.contains(option)).map(|option| format!("{option} in {shown}")),
            );
            checked += 1;
        }
    }
    wrong.extend(
        commands.iter().filter(|(_, help)| !help.contains("Example")).map(|(name, _)| format!("{name} has no example")),
    );
    assert!(wrong.is_empty() && checked > 100, "{checked} {wrong:#?}");
}

#[test]
fn completions_know_the_commands() {
    Desk::new().run("completions bash").exits(0).says(&["what-if", "--set-aside"]);
}

#[test]
fn a_mistyped_key_gets_a_suggestion() {
    let desk = Desk::new();
    for (text, remedy) in [
        ("rules = 'gas'\n[chain]\nEndpoint = []", "line 3: `Endpoint` is not known here; did you mean `endpoints`?"),
        ("zebra = 1", "expected one of `rules`"),
    ] {
        desk.write("regnal.toml", text);
        desk.run("status").exits(2).says(&[remedy]);
    }
}
