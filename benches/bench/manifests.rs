//! Objects as files, for kubectl, Helm and Argo CD.

use std::path::Path;

use crate::support::*;

/// Returns the path as text, for a command's arguments.
pub fn write_list(path: &Path, objects: &[Value]) -> String {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, String::from_iter(objects.iter().map(|object| format!("---\n{object}\n")))).unwrap();
    path.display().to_string()
}

pub fn write_chart(folder: &Path, objects: &[Value]) -> String {
    write_list(&folder.join("templates/all.yaml"), objects);
    std::fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: service, version: 1.0.0}").unwrap();
    folder.display().to_string()
}
