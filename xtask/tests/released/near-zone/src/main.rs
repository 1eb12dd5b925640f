//! Warmlane with more plugins. A plugin's crate is linked only if it is named here.

use near_zone as _;

fn main() -> std::process::ExitCode {
    warmlane::main()
}
