//! The hardware that a report's figures are from.

use std::env::consts::{ARCH, OS};

use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// One line: processor, cores, system and build profile.
pub fn machine() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let processor = system.cpus().first().map_or("unknown processor", |cpu| cpu.brand().trim());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    format!("{processor}, {cores} cores, {OS} {ARCH}, {profile} build of pgweir {}", env!("CARGO_PKG_VERSION"))
}
