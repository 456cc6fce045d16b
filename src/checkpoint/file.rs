//! Getting at a file's bytes or its text.

use super::json::MAX_JSON_BYTES;
use super::memory;
use super::message::io_error;
use crate::base::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memmap2::Mmap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;

/// Anything but a regular file is refused unopened, since opening a pipe would block.
fn open_regular(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path).map_err(io_error)?.is_file(), Io, "it is not a regular file");
    File::open(path).map_err(io_error)
}

pub fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: the caller of `mxp_checkpoint_open` promises that the file does not change while it is open.
    unsafe { Mmap::map(&open_regular(path)?) }.map_err(io_error)
}

/// A file's text as UTF-8. It is stored as that, unless a byte order mark says otherwise.
pub fn read_text(path: &Path) -> Result<Vec<u8>> {
    let file = open_regular(path)?;
    let stored = file.metadata().map_err(io_error)?.len();
    ensure!(stored <= MAX_JSON_BYTES, Io, "it is longer than {MAX_JSON_BYTES} bytes");
    let mut buffer = [0; 8192];
    let mut decode_into = |mut sink: &mut dyn io::Write| {
        (&file).rewind()?;
        let mut builder = DecodeReaderBytesBuilder::new();
        builder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true);
        io::copy(&mut builder.build_with_buffer((&file).take(stored), &mut buffer[..])?, &mut sink)
    };
    let length = decode_into(&mut io::sink()).map_err(io_error)?;
    // UTF-16 grows by at most a half. Only bytes that are no text grow further, to a replacement character each.
    ensure!(length <= stored + stored / 2 + 65536, Io, "much of it is not UTF-8 text");
    let mut text = memory::list(length as usize)?;
    decode_into(&mut text).map_err(io_error)?;
    Ok(text)
}

/// What a file that could not be parsed really is, if its first bytes say.
pub fn identify(bytes: &[u8]) -> Option<&'static str> {
    const WEB_PAGE: &str = "an HTML page; download the file itself, not the page about it";
    const SIGNATURES: [(&[u8], &str); 7] = [
        (b"version https://git-lfs", "a Git LFS pointer; fetch the real file"),
        (b"<!doctype", WEB_PAGE),
        (b"<html", WEB_PAGE),
        (b"<head", WEB_PAGE),
        (b"<?xml", "an XML document, such as a server's error; download it again"),
        (b"GGUF", "a GGUF file"),
        (b"PK\x03\x04", "a zip or PyTorch archive"),
    ];
    let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let starts_with = |start: &[u8]| bytes.get(..start.len()).is_some_and(|first| first.eq_ignore_ascii_case(start));
    SIGNATURES.iter().find(|(start, _)| starts_with(start)).map(|&(_, what)| what)
}
