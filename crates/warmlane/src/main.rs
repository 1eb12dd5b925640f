//! Warmlane with its built-in plugins.

fn main() -> std::process::ExitCode {
    warmlane::main()
}
