//! COCO's compressed run-length text, which runs down the columns.

use crate::detection::{Mask, Span};

pub fn encode(mask: &Mask, width: u32, height: u32) -> String {
    let (mut text, mut runs, mut start) = (String::new(), Vec::<i64>::new(), 0);
    let end = width * height;
    for change in changes(mask, height).into_iter().filter(|&change| change < end).chain([end]) {
        let run = i64::from(change - start);
        // From the fourth on, a run is written as its difference from the last of its colour.
        write_number(&mut text, if runs.len() > 2 { run - runs[runs.len() - 2] } else { run });
        runs.push(run);
        start = change;
    }
    text
}

/// The positions, column by column, at which the mask starts or stops. The work grows with its outline, not its area.
fn changes(mask: &Mask, height: u32) -> Vec<u32> {
    let (mut changes, mut edges) = (Vec::new(), Vec::new());
    let mut compare = |above: &[Span], below: &[Span], y: u32| {
        edges.clear();
        edges.extend(above.iter().chain(below).flat_map(|span| [span.left, span.right]));
        edges.sort_unstable();
        // Between the first and second edge, the third and fourth, and so on, exactly one of the rows is set.
        changes.extend(edges.chunks_exact(2).flat_map(|pair| pair[0]..pair[1]).map(|x| u32::from(x) * height + y));
    };
    let (mut above, mut next_y): (&[Span], u32) = (&[], 0);
    for row in mask.rows() {
        let y = u32::from(row[0].y);
        if y > next_y {
            compare(std::mem::take(&mut above), &[], next_y);
        }
        compare(above, row, y);
        (above, next_y) = (row, y + 1);
    }
    compare(above, &[], next_y);
    changes.sort_unstable();
    // A run that leaves the bottom and comes back at the top of the next column does not change there.
    changes.chunk_by(|a, b| a == b).filter(|same| same.len() == 1).map(|same| same[0]).collect()
}

/// Five bits a character, lowest first, with a sixth that says whether more follow.
fn write_number(text: &mut String, mut number: i64) {
    loop {
        let bits = (number & 31) as u8;
        number >>= 5;
        let more = number != if bits & 16 == 0 { 0 } else { -1 };
        text.push(char::from(b'0' + bits + if more { 32 } else { 0 }));
        if !more {
            return;
        }
    }
}
