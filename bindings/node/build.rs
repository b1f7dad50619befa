//! Sets the linker's flags for an addon. They include `-z nodelete`: the core's thread outlives
//! the last worker that loaded it.

fn main() {
    napi_build::setup();
}
