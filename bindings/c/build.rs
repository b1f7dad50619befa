//! Sets how the shared library is loaded. The names are those that `packaging/install.sh` gives it.

fn main() {
    let major = env!("CARGO_PKG_VERSION_MAJOR");
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("windows") => {}
        Ok("macos") => println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libherdgate.{major}.dylib"),
        _ => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libherdgate.so.{major}");
            // The core's thread never ends, so `dlclose` must not unmap its code.
            println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
