//! Warmlane with three more plugins. Each module registers its own.

mod context_length_filter;
mod label_scorer;
mod refusal_counter;

fn main() -> std::process::ExitCode {
    warmlane::main()
}
