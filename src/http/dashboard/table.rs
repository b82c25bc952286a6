//! Tables. On a narrow screen each row becomes a few lines, as its columns' kinds say.

use maud::{Markup, html};

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Column {
    /// A name or a state, which speaks for itself. These make the first line.
    Lead(&'static str),
    /// Running text, which takes all the room that is left. It makes the second line.
    Wide(&'static str),
    /// A fact that needs its heading.
    Detail(&'static str),
    Number(&'static str),
}

impl Column {
    fn heading(self) -> &'static str {
        let (Self::Lead(heading) | Self::Wide(heading) | Self::Detail(heading) | Self::Number(heading)) = self;
        heading
    }
}

pub struct Row<const N: usize> {
    /// What the row is about. The live page follows it by this when others come and go.
    pub key: String,
    pub cells: [Markup; N],
}

pub fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = Row<N>>, empty: &str) -> Markup {
    let rows = Vec::from_iter(rows);
    let headings = columns.map(Column::heading);
    html! {
        @if rows.is_empty() { p.empty { (empty) } } @else {
            div.scroll data-key=(headings.join(" ")) { table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for row in rows {
                    tr data-key=(row.key) { @for (column, cell) in columns.iter().zip(row.cells) {
                        td class=(<&str>::from(column)) data-heading=(column.heading()) { (cell) }
                    } }
                } }
            } }
        }
    }
}
