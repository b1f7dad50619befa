//! The `herdgate` command.

fn main() -> std::process::ExitCode {
    herdgate_cli::run(std::env::args_os()).into()
}
