//! COCO's compressed run-length text, which runs down the columns. The work grows with a mask's outline, not its area.

use crate::detection::{Mask, Span};

pub fn encode(mask: &Mask, width: u32, height: u32) -> String {
    let (changes, end) = (by_columns(&outline(mask), height), width * height);
    // Two changes in one place cancel, as where a run leaves the bottom and comes back at the top of the next column.
    let lasting = changes.chunk_by(|a, b| a == b).filter(|same| same.len() % 2 == 1).map(|same| same[0]);
    let (mut text, mut earlier_runs, mut start) = (String::with_capacity(changes.len() * 2), [0; 2], 0);
    for (number, change) in lasting.filter(|&change| change < end).chain([end]).enumerate() {
        let run = i64::from(change - start);
        // From the fourth on, a run is written as its difference from the last of its colour.
        write_number(&mut text, if number > 2 { run - earlier_runs[0] } else { run });
        (earlier_runs, start) = ([earlier_runs[1], run], change);
    }
    text
}

/// The pixels that differ from the one above them, from the top row down. Others may be listed twice.
fn outline(mask: &Mask) -> Vec<Span> {
    let (mut outline, mut edges) = (Vec::with_capacity(mask.spans.len() * 2), Vec::new());
    let mut compare = |above: &[Span], below: &[Span], y: u16| {
        let mut add = |a: u16, b: u16| outline.extend((a != b).then_some(Span { y, left: a.min(b), right: a.max(b) }));
        let pairs = above.iter().zip(below);
        // Most rows have the last one's spans, each moved a little.
        if above.len() == below.len() && pairs.clone().all(|(a, b)| a.left < b.right && b.left < a.right) {
            return pairs.for_each(|(a, b)| {
                add(a.left, b.left);
                add(a.right, b.right);
            });
        }
        edges.clear();
        above.iter().chain(below).for_each(|span| edges.extend([span.left, span.right]));
        edges.sort_unstable();
        // Between the first and second edge, the third and fourth, and so on, exactly one of the rows is set.
        edges.chunks_exact(2).for_each(|pair| add(pair[0], pair[1]));
    };
    let (mut above, mut next_y): (&[Span], u16) = (&[], 0);
    for row in mask.rows() {
        let y = row[0].y;
        if y > next_y {
            compare(std::mem::take(&mut above), &[], next_y);
        }
        compare(above, row, y);
        (above, next_y) = (row, y + 1);
    }
    compare(above, &[], next_y);
    outline
}

/// Where these pixels are, counted down the columns, in order. They come in order of rows, so a counting sort does it.
fn by_columns(spans: &[Span], height: u32) -> Vec<u32> {
    let first = spans.iter().map(|span| span.left).min().unwrap_or(0);
    let columns = |span: &Span| usize::from(span.left - first)..usize::from(span.right - first);
    let mut places = vec![0u32; spans.iter().map(|span| columns(span).end).max().unwrap_or(0)];
    spans.iter().for_each(|span| places[columns(span)].iter_mut().for_each(|count| *count += 1));
    let total = places.iter_mut().fold(0, |before, place| before + std::mem::replace(place, before));
    let mut positions = vec![0; total as usize];
    for span in spans {
        for (place, x) in places[columns(span)].iter_mut().zip(span.left..) {
            positions[*place as usize] = u32::from(x) * height + u32::from(span.y);
            *place += 1;
        }
    }
    positions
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
