use std::{
    collections::BTreeSet,
    fs::File,
    io::{Cursor, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use parquet::{
    data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};
use regnal_engine::{Manifest, Suite, media::wav};
use regnal_events::{
    Digest,
    gas::{Lane, RunKind},
};
use tempfile::tempdir;

use crate::common::{draw, freeze, png, rules, write};

fn digests(numbers: impl IntoIterator<Item = usize>) -> BTreeSet<Digest> {
    numbers.into_iter().map(|number| Digest::of(png(number))).collect()
}

fn drawn(manifest: &Manifest, dataset: usize, kind: RunKind) -> BTreeSet<Digest> {
    manifest
        .samples
        .iter()
        .filter(|sample| sample.dataset == dataset && sample.is_in(kind))
        .map(|sample| sample.digest)
        .collect()
}

fn members(numbers: Range<usize>) -> impl Iterator<Item = (String, Vec<u8>)> {
    let others = ["notes.txt", "__MACOSX/._0.png"].map(|name| (name.into(), b"other".into()));
    others.into_iter().chain(numbers.map(|number| (format!("inner/{number}.PNG"), png(number))))
}

fn zip(numbers: Range<usize>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members(numbers) {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tar(numbers: Range<usize>) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in members(numbers) {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, bytes.as_slice()).unwrap();
    }
    tar.into_inner().unwrap()
}

/// In row groups of 100. Row `n` has picture `n`, picture `1000 + n` as its `edit`, and is odd or even.
fn parquet(path: &Path, rows: usize) {
    let schema = "message m { required binary image_id; optional group image { optional binary bytes; optional binary path (UTF8); }
        required binary edit; required binary parity (UTF8); }";
    write(path.into(), "");
    let mut file = SerializedFileWriter::new(
        File::create(path).unwrap(),
        Arc::new(parse_message_type(schema).unwrap()),
        Default::default(),
    )
    .unwrap();
    let cells: [fn(usize) -> Vec<u8>; 5] =
        [|_| "id".into(), png, |_| "a.png".into(), |row| png(1000 + row), |row| ["even", "odd"][row % 2].into()];
    for first in (0..rows).step_by(100) {
        let mut group = file.next_row_group().unwrap();
        for (index, cell) in cells.iter().enumerate() {
            let (values, mut column): (Vec<ByteArray>, _) = (
                (first..rows.min(first + 100)).map(|row| cell(row).into()).collect(),
                group.next_column().unwrap().unwrap(),
            );
            let levels = matches!(index, 1 | 2).then(|| vec![2; values.len()]);
            column.typed::<ByteArrayType>().write_batch(&values, levels.as_deref(), None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.close().unwrap();
}

#[test]
fn every_form_of_dataset_gives_the_same_samples() {
    let dir = tempdir().unwrap();
    members(0..600).for_each(|(name, bytes)| write(dir.path().join("loose").join(name), bytes));
    write(dir.path().join("zip/a.zip"), zip(0..600));
    write(dir.path().join("tar/a.tar"), tar(0..600));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&tar(0..600)).unwrap();
    write(dir.path().join("a.tar.gz"), gzip.finish().unwrap());
    parquet(&dir.path().join("parquet/deep/a.parquet"), 600);

    let datasets = ["loose", "zip", "tar", "a.tar.gz", "parquet"].map(|name| (name, "media_per_archive: -1"));
    let manifest = freeze(dir.path(), &datasets, 0).unwrap();
    for (index, (name, _)) in datasets.iter().enumerate() {
        assert_eq!(drawn(&manifest, index, RunKind::Full), digests(0..600), "{name}");
    }
}

#[test]
fn columns_and_filters_choose_the_media() {
    let dir = tempdir().unwrap();
    parquet(&dir.path().join("set/train/a.parquet"), 250);
    write(dir.path().join("set/train/broken.parquet"), "not parquet");
    write(dir.path().join("set/test/broken-too.parquet"), "not parquet");
    let keys = "media_per_archive: -1, data_columns: [image, edit], filter_column: parity, filter_value: odd, include_paths: [train], exclude_paths: [broken]";
    let manifest = freeze(dir.path(), &[("set", keys)], 0).unwrap();
    assert_eq!(drawn(&manifest, 0, RunKind::Full), digests((1..250).step_by(2).flat_map(|row| [row, 1000 + row])));
}

#[test]
fn quotas_holdouts_and_the_seed_shape_the_draw() {
    let (dir, datasets) = (
        tempdir().unwrap(),
        [("public", ""), ("Secret-Holdout-A", ""), ("few", "archives_per_dataset: 2, media_per_archive: 7")],
    );
    for (name, _) in datasets {
        (0..7).for_each(|archive| {
            write(dir.path().join(format!("{name}/{archive}.zip")), zip(archive * 120..(archive + 1) * 120))
        });
    }
    let manifest = freeze(dir.path(), &datasets, 0).unwrap();
    let window = manifest.window(Lane::Image, 1);
    let counts: Vec<_> = window.datasets.iter().map(|dataset| (dataset.full_samples, dataset.exam_samples)).collect();
    assert_eq!(counts, [(500, 100), (840, 0), (14, 7)]);
    assert!(drawn(&manifest, 0, RunKind::Exam).is_subset(&drawn(&manifest, 0, RunKind::Full)));
    assert!(window.datasets[1].name.starts_with("real-image-holdout-") && !format!("{window:?}").contains("Secret"));

    assert_eq!(freeze(dir.path(), &datasets, 0).unwrap(), manifest);
    assert_ne!(drawn(&freeze(dir.path(), &datasets, 1).unwrap(), 0, RunKind::Full), drawn(&manifest, 0, RunKind::Full));
}

#[test]
fn a_bad_dataset_is_named_with_its_remedy() {
    let dir = tempdir().unwrap();
    parquet(&dir.path().join("set/a.parquet"), 3);
    write(dir.path().join("mixed/a.zip"), zip(0..2));
    write(dir.path().join("mixed/b.png"), png(9));
    write(dir.path().join("cut/a.tar"), &tar(0..9)[..8 * 1024]);
    for (dataset, reason) in [
        (("mixed", ""), "choose a form with `source_format`"),
        (("cut", ""), "cut short"),
        (("set", "media_per_archiv: 3"), "write `media_per_archive`"),
        (("absent", ""), "relative to the suite file"),
        (("set", "source_format: zip"), "it has no image files"),
        (("set", "source_format: rar"), "use parquet"),
        (("set", "data_columns: [photo]"), r#"one of ["image_id", "image", "edit"]"#),
        (("set", "filter_column: parity"), "give both"),
        (("set", "media_per_archive: 0"), "-1 for all"),
    ] {
        let error = freeze(dir.path(), &[dataset], 0).unwrap_err().to_string();
        assert!(error.contains(reason) && error.contains(dataset.0), "{error}");
    }
}

fn table(path: &Path, schema: &str, mut fill: impl FnMut(usize, &mut parquet::file::writer::SerializedColumnWriter)) {
    write(path.into(), "");
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut file = SerializedFileWriter::new(File::create(path).unwrap(), schema, Default::default()).unwrap();
    let (mut group, mut index) = (file.next_row_group().unwrap(), 0);
    while let Some(mut column) = group.next_column().unwrap() {
        fill(index, &mut column);
        column.close().unwrap();
        index += 1;
    }
    group.close().and_then(|_| file.close()).unwrap();
}

#[test]
fn a_sound_may_be_stored_as_its_samples_and_their_rate() {
    let dir = tempdir().unwrap();
    let schema = "message m { required group speech_data { required group array (LIST) { repeated group list { required double element; } }
        required int64 sampling_rate; } }";
    table(&dir.path().join("set/a.parquet"), schema, |index, column| {
        let (definitions, repetitions) = ([1, 1, 0, 1, 1, 1], [0, 1, 0, 0, 1, 1]);
        match index {
            0 => column.typed::<DoubleType>().write_batch(
                &[0.5, 0.25, 0.0, -0.5, 1.0],
                Some(&definitions),
                Some(&repetitions),
            ),
            _ => column.typed::<Int64Type>().write_batch(&[8000, 16_000, 44_100], None, None),
        }
        .unwrap();
    });
    write(
        dir.path().join("suite.yaml"),
        "datasets: [{name: a, path: set, source: local, modality: audio, media_type: real}]",
    );
    let manifest = draw(dir.path(), &rules().draw(Lane::Audio), 0).unwrap();
    let expected = [wav(&[0.5, 0.25], 8000), wav(&[0.0, -0.5, 1.0], 44_100)].map(Digest::of);
    assert_eq!(drawn(&manifest, 0, RunKind::Full), expected.into());
}

#[test]
fn gas_station_gives_the_newest_items_of_the_latest_week_that_has_any() {
    let dir = tempdir().unwrap();
    let file = |week: &str, shard: &str, numbers: Range<usize>| {
        let root = dir.path().join("gasstation");
        // The last member has no row.
        write(root.join(format!("archives/{week}/{shard}.tar")), tar(numbers.start..numbers.end + 1));
        let schema =
            "message m { required binary file_path_in_archive (UTF8); required binary archive_filename (UTF8); }";
        table(&root.join(format!("data_{week}/{shard}.parquet")), schema, |index, column| {
            let cell =
                |number| ByteArray::from([format!("inner/{number}.PNG"), format!("{shard}.tar")][index].as_str());
            column
                .typed::<ByteArrayType>()
                .write_batch(&Vec::from_iter(numbers.clone().map(cell)), None, None)
                .unwrap();
        });
    };
    let samples = || {
        write(
            dir.path().join("suite.yaml"),
            "datasets: [{name: gasstation, path: gasstation, source: local, modality: image, media_type: synthetic, source_format: parquet}]",
        );
        let mut rules = rules().draw(Lane::Image);
        rules.caps.station_max = 12;
        drawn(&draw(dir.path(), &rules, 0).unwrap(), 0, RunKind::Full)
    };
    file("2026W48", "a", 0..5);
    assert_eq!(samples(), digests([]));
    file("2026W49", "a", 10..15);
    assert_eq!(samples(), digests(10..15));
    file("2026W53", "a", 20..30);
    file("2026W53", "b", 40..48);
    file("2027W01", "a", 60..65);
    assert_eq!(samples(), digests((26..30).chain(40..48)));
}

#[test]
fn a_folder_of_suite_files_is_one_suite() {
    let dir = tempdir().unwrap();
    let dataset = |name: &str, lane: &str| {
        format!("datasets:\n  - {{name: {name}, path: owner/{name}, modality: {lane}, media_type: real, notes: any}}")
    };
    write(dir.path().join("real_images.yaml"), dataset("a", "image"));
    write(dir.path().join("real_audio.YML"), dataset("b", "audio"));
    write(dir.path().join("notes.txt"), "not a suite");
    assert_eq!(Suite::read(dir.path()).unwrap().lanes(), [Lane::Image, Lane::Audio]);
    write(dir.path().join("more.yaml"), dataset("a", "image"));
    assert!(Suite::read(dir.path()).is_err_and(|fault| fault.to_string().contains("two datasets")));
}
