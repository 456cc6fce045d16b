//! Has ctest write the program that compares each public type and constant in Rust with the header's.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let types = "../../src/ffi/types.rs";
    println!("cargo:rerun-if-changed={types}");
    println!("cargo:rerun-if-changed=../../include/mixprec.h");
    let mut generator = ctest::TestGenerator::new();
    generator.edition(2024).header("mixprec.h").include("../../include");
    generator.skip_struct(|item| item.ident() == "CUstream_st");
    ctest::generate_test(&mut generator, types, "layout.rs")?;
    Ok(())
}
