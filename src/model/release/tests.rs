use serde_json::Value;

use super::*;

/// Releases as format 1 stored them. Ledgers hold such releases for good, so these files never change.
const FORMAT_1: [&str; 4] = [
    include_str!("golden/format-1/stateless.json"),
    include_str!("golden/format-1/stateful.json"),
    include_str!("golden/format-1/third-party-addresses.json"),
    include_str!("golden/format-1/third-party-domain.json"),
];

#[test]
fn a_release_of_format_1_is_written_back_as_it_was_read() {
    for text in FORMAT_1 {
        let release: Release = serde_json::from_str(text).unwrap();
        let stored: Value = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_value(&release).unwrap(), stored);
    }
}
