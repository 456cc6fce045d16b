//! Writes `mixprec.h`, which `make header` copies to `include/`.
//!
//! cbindgen translates each declaration, but would sort them by kind. This puts them back in their families.

use crate::Result;
use crate::families::Family;
use cbindgen::{Bindings, Builder, Config};
use std::collections::BTreeMap;
use std::mem::take;
use std::path::Path;

const WIDTH: usize = 120;

/// Rust cannot express this one. It follows `mxp_status_string`.
const CHECK_MACRO: &str = r#"
/** Evaluates a call; on failure prints the file, the line and the message, and exits. */
#define MXP_CHECK(call) \
  do { \
    mxp_status mxp_check_status_ = (call); \
    if (mxp_check_status_ != MXP_OK) { \
      fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, mxp_status_string(mxp_check_status_), \
              mxp_last_error()); \
      exit(EXIT_FAILURE); \
    } \
  } while (0)
"#;

/// cbindgen cannot translate this one's value.
const HOST_STREAM_MACRO: &str = "\
/** Runs a call on the CPU, on host pointers. */
#define MXP_STREAM_HOST ((mxp_stream)-1)
";

pub fn write(families: &[Family], out: &Path) -> Result<()> {
    println!("cargo:rerun-if-changed=cbindgen.toml");
    let mut config = Config::from_file("cbindgen.toml")?;
    // Otherwise a type that no function mentions is left out.
    config.export.include = families.iter().flat_map(|family| family.symbols.clone()).collect();
    let builder = Builder::new().with_config(config.clone());
    let mut bindings = builder.with_src("src/ffi/mod.rs").with_src(out.join("exports.rs")).generate()?;

    let mut declarations = take_declarations(&mut bindings);
    declarations.insert("MXP_STREAM_HOST".into(), HOST_STREAM_MACRO.into());
    declarations.entry("mxp_status_string".into()).or_default().push_str(CHECK_MACRO);

    let mut contents = String::new();
    let mut sections = String::new();
    for (Family { title, summary, symbols }, number) in families.iter().zip(1..) {
        contents += &format!(" * {number:3}. {title}\n");
        let rule = "=".repeat(WIDTH - 6);
        sections += &format!("\n/* {rule}\n * {number}. {title}\n *\n{} * {rule} */\n", paragraphs(summary, " * "));
        for name in symbols {
            sections += "\n";
            sections += &declarations.remove(name).ok_or(format!("{name} is public, but has no C declaration"))?;
        }
    }
    if let Some(name) = declarations.keys().next() {
        return Err(format!("{name} is in no family: src/ffi/mod.rs must `pub use` its module").into());
    }

    // With no declarations left, cbindgen writes only the frame: the opening comment, the guard and the includes.
    config.header = config.header.map(|rules| format!("{rules}\n *\n * Contents:\n{contents} */"));
    config.after_includes =
        Some(format!("\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n{sections}\n#ifdef __cplusplus\n}}\n#endif"));
    bindings.config = config;
    bindings.write_to_file(out.join("mixprec.h"));
    Ok(())
}

/// Empties the bindings, and gives the text of each declaration by its name.
fn take_declarations(bindings: &mut Bindings) -> BTreeMap<String, String> {
    bindings.config.header = None;
    bindings.config.include_guard = None;
    bindings.config.sys_includes.clear();
    let constants = take(&mut bindings.constants);
    let types = take(&mut bindings.items);
    let functions = take(&mut bindings.functions);

    let mut declarations = BTreeMap::new();
    for constant in constants {
        let name = constant.export_name.clone();
        bindings.constants.push(constant);
        declarations.insert(name, drain(bindings));
    }
    for item in types {
        let name = item.deref().export_name().to_owned();
        bindings.items.push(item);
        declarations.insert(name, drain(bindings));
    }
    for function in functions {
        let name = function.path.name().to_owned();
        bindings.functions.push(function);
        declarations.insert(name, drain(bindings));
    }
    declarations
}

/// Removes the one declaration that the bindings hold, and gives it with its comments and parameters refilled.
fn drain(bindings: &mut Bindings) -> String {
    let mut bytes = Vec::new();
    bindings.write(&mut bytes);
    bindings.constants.clear();
    bindings.items.clear();
    bindings.functions.clear();

    let written = String::from_utf8_lossy(&bytes);
    let mut lines = written.trim().lines();
    let mut text = String::new();
    while let Some(line) = lines.next() {
        if let Some(indent) = line.strip_suffix("/**") {
            let inside = lines.by_ref().map(str::trim).take_while(|&line| line != "*/");
            let inside: Vec<_> = inside.map(|line| line.trim_start_matches('*').trim()).collect();
            text += &comment(&inside.join("\n"), indent);
        } else if let Some(open) = line.find('(').filter(|_| line.ends_with(");")) {
            let (head, parameters) = line.split_at(open + 1);
            text += &fill(parameters.split_inclusive(", ").map(str::trim), head, &" ".repeat(head.len()));
        } else {
            text += &format!("{line}\n");
        }
    }
    text
}

/// On one line, if it fits.
fn comment(text: &str, indent: &str) -> String {
    let line = format!("{indent}/** {} */", text.replace('\n', " "));
    if line.len() <= WIDTH && !text.contains("\n\n") {
        return line + "\n";
    }
    format!("{indent}/**\n{}{indent} */\n", paragraphs(text, &format!("{indent} * ")))
}

/// Refills each paragraph, and keeps a `code span` on one line.
pub fn paragraphs(text: &str, margin: &str) -> String {
    let refill = |paragraph: &str| {
        let mut in_code = false;
        let is_break = |character: char| {
            in_code ^= character == '`';
            character == ' ' && !in_code
        };
        fill(paragraph.replace('\n', " ").split(is_break), margin, margin)
    };
    text.split("\n\n").map(refill).collect::<Vec<_>>().join(&format!("{}\n", margin.trim_end()))
}

/// Puts as many words on each line as fit, after `start` on the first and `margin` on the others.
fn fill<'a>(mut words: impl Iterator<Item = &'a str>, start: &str, margin: &str) -> String {
    let mut text = String::new();
    let mut line = format!("{start}{}", words.next().unwrap_or_default());
    for word in words {
        if line.len() + 1 + word.len() <= WIDTH {
            line += &format!(" {word}");
        } else {
            text += &format!("{line}\n");
            line = format!("{margin}{word}");
        }
    }
    text + &line + "\n"
}
