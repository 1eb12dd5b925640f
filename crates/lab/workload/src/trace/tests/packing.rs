use std::io::Write;

use flate2::write::GzEncoder;
use lzma_rust2::{XzOptions, XzWriter};

use super::*;

type Compressor = fn(&[u8]) -> Vec<u8>;

const COMPRESSORS: [Compressor; 3] = [gzip, xz, zstd];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn the_content_says_how_a_file_is_packed() {
    let (text, expected) = (TWO_LINES.as_bytes(), read(TWO_LINES));
    for compress in COMPRESSORS {
        assert_eq!(read([compress(&text[..50]), compress(&text[50..])].concat()), expected);
        assert_eq!(read(compress(&tar(&[("./a/b", &gzip(text))]))), expected);
    }
    for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = format!("\u{feff}{}", TWO_LINES.replace('{', "{\"\u{2122}\": 1, "));
        assert_eq!(read(text.encode_utf16().flat_map(bytes_of).collect::<Vec<_>>()), expected);
    }
}

#[test]
fn folders_and_archives_may_hold_other_files() {
    let (first, second) = TWO_LINES.split_once('\n').unwrap();
    let files: [(&str, &[u8]); 7] = [
        (".git/old.jsonl", first.as_bytes()),
        ("._a.jsonl", b"\0\x05"),
        ("README.md", b"[![badge](a)](b)"),
        ("a.jsonl", first.as_bytes()),
        ("empty", b""),
        ("more/b", &gzip(second.as_bytes())),
        ("package.json", br#"{"format": 2}"#),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(read_trace(folder.path(), &TraceLimits::default(), 1).unwrap(), read(TWO_LINES));
    assert_eq!(read(tar(&files)), read(TWO_LINES));
    assert_eq!(
        error(tar(&[("a.json", b"\noops")])),
        "trace/a.json: line 2: expected a JSON object, found `o`"
    );
    let bad_start = format!("{{}}\n{TWO_LINES}");
    assert!(
        error(tar(&[("a", bad_start.as_bytes())])).starts_with("trace/a: line 1: this is no known")
    );
}

#[test]
fn damaged_packing_is_an_error() {
    for compress in COMPRESSORS {
        let packed = compress(TWO_LINES.as_bytes());
        for length in 6..packed.len() {
            assert!(error(&packed[..length]).starts_with("cannot read trace: "), "{length}");
        }
    }
    let mut packed = zstd(TWO_LINES.as_bytes());
    *packed.last_mut().unwrap() ^= 1;
    assert_eq!(error(packed), "cannot read trace: Restored data doesn't match checksum");
}

#[test]
fn double_compression_and_nested_archives_are_refused() {
    let text = TWO_LINES.as_bytes();
    assert_eq!(
        error(xz(&gzip(text))),
        "cannot read trace: it is compressed twice; decompress it once first"
    );
    assert_eq!(
        error(tar(&[("a", text), ("b.tgz", &gzip(&tar(&[("c", text)])))])),
        "cannot read trace/b.tgz: an archive inside an archive is not read; unpack the outer one first"
    );
}

#[test]
fn no_damage_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    let texts = [TWO_LINES.as_bytes().to_vec(), recording::chat().into_bytes()];
    let packed = COMPRESSORS.map(|compress| compress(&tar(&[("a", &texts[0])])));
    for sample in texts.iter().chain(&packed) {
        for _ in 0..200 {
            let mut bytes = sample.clone();
            let place = rng.usize(..bytes.len());
            bytes[place] = if rng.bool() { rng.u8(..) } else { rng.u8(b'0'..=b'9') };
            let _ = read_with(bytes, &TraceLimits::default(), 1);
        }
    }
}
