//! Gives the shared library the name that programs load it by.

fn main() {
    let major = env!("CARGO_PKG_VERSION_MAJOR");
    let name = match std::env::var("CARGO_CFG_TARGET_VENDOR").as_deref() {
        Ok("apple") => format!("-install_name,@rpath/libherdgate.{major}.dylib"),
        _ => format!("-soname,libherdgate.so.{major}"),
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,{name}");
    println!("cargo::rerun-if-changed=build.rs");
}
