//! The `pgweir-bench` binary. Everything that it does is in the library.

fn main() -> std::process::ExitCode {
    pgweir_bench::cli::main()
}
