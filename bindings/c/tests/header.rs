//! The committed header is what cbindgen makes of the source. `make c-header` rewrites it.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let header = root.join("include/herdgate.h");
    let bindings = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap();
    if env::var_os("WRITE_HEADER").is_some() {
        bindings.write_to_file(&header);
    }
    let mut generated = Vec::new();
    bindings.write(&mut generated);
    assert!(generated == fs::read(header).unwrap(), "include/herdgate.h is out of date: run `make c-header`");
}
