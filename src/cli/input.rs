//! The files that commands read.

use std::{io::Read, path::Path};

use anyhow::Context;

/// Reads a file, or standard input for `-`. It stops one byte past `limit`, for the caller to refuse.
pub fn read_input(path: &Path, limit: usize) -> anyhow::Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().with_context(|| format!("can't read {}", path.display()))
}
