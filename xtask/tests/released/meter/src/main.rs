//! Warmlane with more plugins. A plugin's crate is linked only if it is named here.

use meter as _;

fn main() -> std::process::ExitCode {
    warmlane::main()
}
