//! Text in columns, measured as a terminal shows it.

use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;
/// A column is never cut to less than this.
const NARROWEST: usize = 16;

/// Lays rows out, with the columns that `are_numbers` marks to the right. Given the `room` of a
/// terminal, it cuts the widest texts until the lines fit, but never the first column.
pub(crate) fn aligned(rows: &[Vec<String>], are_numbers: &[bool], room: Option<usize>) -> String {
    let is_number = |column: usize| are_numbers.get(column) == Some(&true);
    let widest =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|c: &String| c.width()).max();
    let mut widths: Vec<usize> = (0..).map_while(widest).collect();
    let needed = widths.iter().map(|width| width + GAP).sum::<usize>().saturating_sub(GAP);
    for _ in room.unwrap_or(needed)..needed {
        let texts = widths.iter_mut().enumerate().skip(1).filter(|(n, _)| !is_number(*n));
        match texts.map(|(_, width)| width).max_by_key(|width| **width) {
            Some(width) if *width > NARROWEST => *width -= 1,
            _ => break,
        }
    }
    let line = |row: &Vec<String>| {
        let place = |(column, (cell, width)): (usize, (&String, &usize))| {
            let cell = cut(cell, *width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if is_number(column) { padding + &cell } else { cell + &padding }
        };
        let cells: Vec<String> = row.iter().zip(&widths).enumerate().map(place).collect();
        cells.join(&" ".repeat(GAP)).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub(crate) fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let starts = text.char_indices().map(|(end, _)| &text[..end]);
    format!("{}…", starts.take_while(|start| start.width() < width).last().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_characters_line_up_and_only_the_widest_text_is_cut() {
        let rows = [
            ["NAME", "NOTE", "READY"],
            ["a", "注文はここに届きます。急いで", "7"],
            ["bb", "x", "1200"],
        ];
        let rows = rows.map(|row| row.map(String::from).to_vec());
        let shown = |room| super::aligned(&rows, &[false, false, true], room);
        assert_eq!(
            shown(Some(31)),
            "NAME  NOTE                READY\n\
             a     注文はここに届き…       7\n\
             bb    x                    1200\n"
        );
        assert!(shown(None).contains("急いで      7\n"));
        assert_eq!(shown(Some(200)), shown(None));
    }
}
