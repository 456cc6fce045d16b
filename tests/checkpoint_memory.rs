//! The reader's memory stays under four times what it reads, or five for GGUF, and running out of it is a status.

use crate::support::files::{File, Folder};
use crate::support::gguf::{self, Gguf};
use crate::support::{Alone, last_error};
use mixprec::*;
use std::ffi::CString;
use std::fmt::Write;
use std::fs;

cases! {
    a_99_mb_header_opens_in_four_times_its_size: cpu heavy,
    no_header_takes_four_times_its_size: cpu heavy,
    no_index_or_configuration_takes_four_times_its_size: cpu heavy,
    no_gguf_header_takes_five_times_its_size: cpu heavy,
}

const SIZE: usize = 4 << 20;

/// Lets the process have only so much more address space, until it is dropped.
struct Cap {
    usual: libc::rlimit,
    /// What the allocator had reserved already, which the limit would not have counted.
    _ballast: Vec<Vec<u8>>,
}

impl Cap {
    fn new(_: &Alone, room: usize) -> Self {
        const BLOCK: usize = 32768;
        let mut ballast = Vec::with_capacity(1 << 16);
        let mut usual = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut usual) }, 0);
        let limit = |bytes: usize| {
            assert_eq!(
                unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes as u64, ..usual }) },
                0
            )
        };
        let pages: usize = fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        let used = pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        limit(used);
        let mut block = Vec::new();
        while block.try_reserve_exact(BLOCK).is_ok() {
            ballast.push(std::mem::take(&mut block));
        }
        // For allocations of a fixed size.
        ballast.pop();
        limit(used + room);
        Self { usual, _ballast: ballast }
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &self.usual) }, 0);
    }
}

/// Opens a folder and asks for its first weight, with only `room` more bytes of address space, mappings included.
fn open_within(alone: &Alone, folder: &Folder, room: usize) -> mxp_status {
    let path = CString::new(folder.0.path().to_str().unwrap()).unwrap();
    let mut checkpoint = std::ptr::null_mut();
    let mut name = std::ptr::null();
    let _cap = Cap::new(alone, room);
    unsafe {
        let status = mxp_checkpoint_open(path.as_ptr(), &mut checkpoint);
        if status == MXP_OK && mxp_checkpoint_name(checkpoint, 0, &mut name) == MXP_OK {
            mxp_checkpoint_get(checkpoint, name, &mut std::mem::zeroed(), size_of::<mxp_weight>());
        }
        mxp_checkpoint_close(checkpoint);
        status
    }
}

/// So that a large block is address space of its own, which is given back when it is freed.
fn map_large_blocks(_: &Alone) {
    #[cfg(target_env = "gnu")]
    assert_eq!(unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 65536) }, 1);
}

/// With too little room it runs out of memory, and before `multiple` times `size` it gives `expected`.
fn check(alone: &Alone, what: &str, folder: &Folder, size: usize, multiple: usize, expected: mxp_status) {
    for quarters in 1..4 * multiple {
        let status = open_within(alone, folder, quarters * size / 4);
        if status != MXP_OUT_OF_MEMORY {
            assert_eq!(status, expected, "{what}: {}", last_error());
            assert!(quarters > 1 || status != MXP_OK, "{what}: the limit has no effect");
            return println!("measured: {what} needs at most {} times its size", quarters as f32 / 4.0);
        }
    }
    panic!("{what}: {}", last_error());
}

/// An object of about `size` bytes, whose members' keys are a number and `suffix`.
fn many(size: usize, suffix: &str, value: &str) -> String {
    let mut text = String::from("{");
    for index in (0..).take(size / (suffix.len() + value.len() + 9)) {
        write!(text, "\"{index:05x}{suffix}\":{value},").unwrap();
    }
    text.pop();
    text + "}"
}

fn empty_tensor(shape: &str) -> String {
    format!(r#"{{"dtype":"U8","shape":[{shape}],"data_offsets":[0,0]}}"#)
}

fn folder_with_header(header: &str) -> Folder {
    Folder::new().with("model.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())
}

fn a_99_mb_header_opens_in_four_times_its_size(alone: &Alone) {
    map_large_blocks(alone);
    let header = many(99_000_000, "", &empty_tensor("0"));
    let folder = folder_with_header(&header);
    assert_eq!(open_within(alone, &folder, header.len() + header.len() / 2), MXP_OUT_OF_MEMORY);
    assert_eq!(open_within(alone, &folder, 4 * header.len()), MXP_OK, "{}", last_error());
}

fn no_header_takes_four_times_its_size(alone: &Alone) {
    map_large_blocks(alone);
    let one = |key: &str, value: &str| format!("{{\"{key}\":{value}}}");
    let empty = empty_tensor("0");
    let headers = [
        ("tiny keys", many(SIZE, "", &empty), MXP_OK),
        ("keys of the highest rank", many(SIZE, "", &empty_tensor(&["0"; 16].join(","))), MXP_OK),
        ("refused weights", many(SIZE, "_blocks", &empty_tensor(&["0"; 16].join(","))), MXP_OK),
        ("a huge shape", one("a", &empty_tensor(&("0,".repeat(SIZE / 2) + "0"))), MXP_OK),
        ("a long key", one(&("a".repeat(SIZE) + "_blocks"), &empty), MXP_OK),
        ("a long key with an escape", one(&("a".repeat(SIZE) + "\\n_blocks"), &empty), MXP_OK),
        ("a long dtype", one("a", &empty.replace("U8", &"\\\\\u{80}".repeat(SIZE / 4))), MXP_IO_ERROR),
        ("a long number", one("a", &empty_tensor(&format!("1.{}", "1".repeat(SIZE)))), MXP_IO_ERROR),
        ("tiny entries", many(SIZE, "", "0"), MXP_IO_ERROR),
        ("tiny metadata", one("__metadata__", &many(SIZE, "", "\"\"")), MXP_OK),
        ("deep nesting", one("__metadata__", &("[".repeat(SIZE / 2) + &"]".repeat(SIZE / 2))), MXP_IO_ERROR),
    ];
    for (what, header, expected) in headers {
        check(alone, what, &folder_with_header(&header), header.len(), 4, expected);
    }
}

fn no_index_or_configuration_takes_four_times_its_size(alone: &Alone) {
    map_large_blocks(alone);
    const INDEX: &str = "model.safetensors.index.json";
    let index = |map: String| format!("{{\"weight_map\":{map}}}").into_bytes();
    let section = |key: &str, value: String| format!("{{\"quantization\":{{\"{key}\":{value}}}}}").into_bytes();
    let wide = format!("\u{FEFF}{{\"weight_map\":{{\"\\n{}\":\"s\"}}}}", "\u{4E00}".repeat(SIZE / 2));
    let texts = [
        ("a repetitive index", INDEX, index(format!("{{{}\"a\":\"s\"}}", "\"a\":\"s\",".repeat(SIZE / 8))), MXP_OK),
        ("an index of absent keys", INDEX, index(many(SIZE, "", "\"s\"")), MXP_IO_ERROR),
        ("a long shard name", INDEX, index(format!("{{\"a\":\"{}\"}}", "s/".repeat(SIZE / 2))), MXP_IO_ERROR),
        ("a long key in UTF-16", INDEX, wide.encode_utf16().flat_map(u16::to_le_bytes).collect(), MXP_IO_ERROR),
        ("tiny settings", "config.json", many(SIZE, "", "NaN").into_bytes(), MXP_OK),
        ("many layers", "config.json", section("quantized_layers", many(SIZE, "", "{\"quant_algo\":0}")), MXP_OK),
        ("a long method", "config.json", section("quant_method", format!("\"\\n{}\"", "a".repeat(SIZE))), MXP_OK),
        ("deep settings", "config.json", section("a", "[".repeat(SIZE)), MXP_IO_ERROR),
        ("no text", "config.json", vec![0x80; SIZE], MXP_IO_ERROR),
    ];
    let shard = File::default().with("a", "U8", &[1], &[0]).bytes();
    for (what, name, text, expected) in texts {
        let folder = Folder::new().with("s", &shard).with("s.safetensors", &shard).with(name, &text);
        check(alone, what, &folder, text.len(), 4, expected);
    }
}

fn no_gguf_header_takes_five_times_its_size(alone: &Alone) {
    map_large_blocks(alone);
    let many = |add: fn(Gguf, &str) -> Gguf| {
        (0..SIZE / 32).fold(Gguf::default(), |file, index| add(file, &format!("{index:05x}")))
    };
    let files = [
        ("tiny tensors", many(|file, name| file.with_tensor(name, u32::MAX, &[], &[]))),
        ("tiny metadata", many(|file, key| file.with_value(key, gguf::U8, [0]))),
        ("a long name", Gguf::default().with_tensor(&"a".repeat(SIZE), gguf::F32, &[0], &[])),
    ];
    for (what, file) in files {
        let bytes = file.bytes();
        check(alone, what, &Folder::new().with("model.gguf", &bytes), bytes.len(), 5, MXP_OK);
    }
}
