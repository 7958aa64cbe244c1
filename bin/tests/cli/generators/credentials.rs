use std::{env, fs};

use regnal_actors::generators::{Certificate, clock};
use regnal_events::Digest;

use crate::common::Desk;

#[test]
#[ignore = "needs the C2PA test files in REGNAL_SHARED"]
fn shared_the_published_test_files_pass_or_fail_each_for_its_own_reason() {
    let (desk, shared) = (Desk::new(), env::var("REGNAL_SHARED").unwrap());
    let verify =
        |name: &str, more: &str| desk.run(&format!("verify-c2pa {shared}/data/c2pa/adobe-20220124-{name}.jpg {more}"));
    let chain = verify("C", "--json").exits(1).lines()[0]["certificates"].as_str().unwrap().to_owned();
    desk.write("root.pem", &chain[chain.rfind("-----BEGIN").unwrap()..]);
    let trusting = |name: &str| {
        let file = format!("{shared}/data/c2pa/adobe-20220124-{name}.jpg");
        crate::common::Ran::of(
            desk.command(&format!("verify-c2pa {file} --anchors root.pem --signer")).arg("C2PA Test Signing Cert"),
        )
    };
    for name in ["C", "CA"] {
        trusting(name).exits(0).says(&["passes: signed by C2PA Test Signing Cert"]);
        verify(name, "").exits(1).says(&["signingCredential.untrusted", "without --anchors"]);
        verify(name, "--anchors root.pem").exits(1).says(&["is not among"]);
    }
    for (name, reason) in [
        ("A", "it has no manifest"),
        ("E-dat-CA", "assertion.dataHash.mismatch"),
        ("XCA", "assertion.dataHash.mismatch"),
        ("E-sig-CA", "claimSignature.mismatch"),
        ("E-uri-CA", "assertion.hashedURI.mismatch"),
    ] {
        trusting(name).exits(1).says(&[reason]);
        verify(name, "").exits(1);
    }
}

#[test]
fn only_an_anchor_makes_a_name_trusted_and_only_the_exact_name() {
    let desk = Desk::new();
    desk.run("demo-media media --per-dataset 1").exits(0);
    let picture = fs::read(desk.path("media/camera/00000.png")).unwrap();
    let sign = |file: &str, seed: u8, organisation: &str, has_root| {
        let certificate = Certificate::make(&Digest([seed; 32]), organisation, has_root).unwrap();
        desk.write(file, certificate.sign(&picture, "painter", clock()).unwrap());
        certificate.root
    };
    desk.write(
        "anchors/true.pem",
        format!("\u{feff}A title\n{}", sign("true.png", 1, "OpenAI", true)).replace('\n', "\r\n"),
    );
    desk.write("anchors/near.pem", sign("near.png", 2, "OpenAI Fans", true));
    sign("self-signed.png", 3, "OpenAI", false);
    sign("other-root.png", 4, "OpenAI", true);
    let verify = |file: &str| desk.run(&format!("verify-c2pa {file} --anchors anchors"));
    verify("true.png").exits(0).says(&["signed by OpenAI", "for painter"]);
    verify("true.png --sent 2020-01-01T00:00").exits(0);
    verify("true.png --sent 2090-01-01T00:00").exits(1).says(&["not for this challenge"]);
    verify("near.png").exits(1).says(&["\"OpenAI Fans\", is not among"]);
    verify("self-signed.png").exits(1).says(&["signingCredential"]);
    verify("other-root.png").exits(1).says(&["signingCredential.untrusted"]);
    verify("media/prompts.txt").exits(1).says(&["format is not known"]);
    verify("absent.png").exits(2).says(&["cannot read absent.png"]);
    desk.run("verify-c2pa true.png --anchors media/prompts.txt").exits(2).says(&["holds no certificate"]);
}
