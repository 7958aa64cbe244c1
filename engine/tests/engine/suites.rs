use std::{
    collections::BTreeSet,
    fs::File,
    io::{Cursor, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use parquet::{
    data_type::{ByteArray, ByteArrayType},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};
use regnal_engine::Manifest;
use regnal_events::{
    Digest,
    gas::{Lane, RunKind},
};
use tempfile::tempdir;

use crate::common::{freeze, png, write};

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
        (("set", "source_format: zip"), "it has no images"),
        (("set", "source_format: rar"), "use parquet"),
        (("set", "data_columns: [photo]"), r#"one of ["image_id", "image", "edit"]"#),
        (("set", "filter_column: parity"), "give both"),
        (("set", "media_per_archive: 0"), "-1 for all"),
    ] {
        let error = freeze(dir.path(), &[dataset], 0).unwrap_err().to_string();
        assert!(error.contains(reason) && error.contains(dataset.0), "{error}");
    }
}
