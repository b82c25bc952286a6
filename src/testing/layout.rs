//! Tests that each module in `lib.rs` is a folder, that imports point down their list, and that the pure do no I/O.

use std::path::{Path, PathBuf};

/// All that a task decides is decided in these.
const PURE: [&str; 5] = ["handlers", "controller", "rollout", "compose", "render"];

/// The groups of modules in `lib.rs`, from the top down.
fn layers() -> Vec<Vec<&'static str>> {
    let groups = include_str!("../lib.rs").split("\n\n").filter(|group| !group.contains("#[cfg(test)]"));
    let modules = |group: &'static str| group.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    groups.map(|group| modules(group).collect()).collect()
}

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each source file of a module, with its code up to its tests and without comments.
fn sources(module: &str) -> Vec<(PathBuf, String)> {
    let mut unread = vec![source_folder().join(module)];
    let mut sources = Vec::new();
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = Vec::from_iter(product.lines().filter(|line| !line.trim_start().starts_with("//")));
            sources.push((path, code.join("\n")));
        }
    }
    assert!(!sources.is_empty(), "{module} has no source");
    sources
}

/// The first name of each path that begins with `crate::`, also of those in braces.
fn imports(code: &str) -> Vec<&str> {
    let first_name = |path| str::trim_start(path).split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        names.push(first_name(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn imports_point_down() {
    assert_eq!(imports("use crate::{a::{x, y}, b,\n}; crate::c::f(d, e)"), ["a", "b", "c"]);
    let layers = layers();
    for (depth, layer) in layers.iter().enumerate() {
        let allowed = layers[depth..].concat();
        for (path, code) in layer.iter().flat_map(|module| sources(module)) {
            for import in imports(&code) {
                assert!(allowed.contains(&import), "{} imports {import}, which lies above it", path.display());
            }
        }
    }
}

#[test]
fn nothing_lies_loose_among_the_folders() {
    let entries = source_folder().read_dir().unwrap().map(|entry| entry.unwrap());
    let mut files = Vec::from_iter(entries.filter(|entry| !entry.path().is_dir()).map(|entry| entry.file_name()));
    files.sort();
    assert_eq!(files, ["lib.rs", "main.rs"]);
}

#[test]
fn the_pure_modules_are_not_async_and_read_no_clock() {
    for (path, code) in PURE.into_iter().flat_map(sources) {
        for word in ["async ", "Instant", "::now()", "std::fs", "tokio"] {
            assert!(!code.contains(word), "{} has {word}", path.display());
        }
    }
}
