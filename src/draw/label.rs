//! Puts labels together from cached pieces (a name, then single characters), so that no frame shapes text.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use super::font::{self, Face, Stencil};
use super::palette;
use super::scene::{Edges, Scene};
use crate::frame::FrameLayout;
use crate::orientation::Orientation;

/// All that can follow a name.
const SYMBOLS: &[u8; 13] = b"0123456789 #%";
/// How much of the process-wide cache one stream holds on to.
const NAME_BYTES: usize = 1 << 20;

pub struct Label<'a> {
    pub name: &'a Arc<str>,
    pub track: Option<u64>,
    pub score: f32,
    pub colour: [u8; 3],
    pub orientation: Orientation,
}

struct Piece {
    stencil: Arc<Stencil>,
    /// Where the current scene has the coverage, once it does.
    start: Option<i32>,
}

#[derive(Default)]
pub struct Labeller {
    face: Face,
    /// One for each of `SYMBOLS`, then the names.
    pieces: Vec<Piece>,
    piece_of_name: HashMap<Arc<str>, usize>,
    name_bytes: usize,
    /// The pieces of the label being added.
    line: Vec<usize>,
    suffix: Vec<u8>,
}

impl Labeller {
    /// Prepares for a new scene.
    pub fn restart(&mut self, text_size: u32, frame_size: [u32; 2]) {
        let (size, shorter_side) = (text_size as i32, frame_size[0].min(frame_size[1]) as i32);
        // A name leaves room for its id and score, whichever way up the frame is.
        let face = Face { size, max_width: (shorter_side - 9 * size).clamp(4 * size, 24 * size) };
        if face != self.face || self.name_bytes > NAME_BYTES {
            *self = Self { face, ..Self::default() };
        }
        self.pieces.iter_mut().for_each(|piece| piece.start = None);
    }

    pub fn height(&self) -> i32 {
        self.face.line_height()
    }

    /// Adds a label with its top left at `corner` of the upright picture, or as near as keeps it inside.
    pub fn add(&mut self, scene: &mut Scene, layout: &FrameLayout, label: &Label, corner: [i32; 2]) {
        self.spell(label);
        let (orientation, margin) = (label.orientation, self.face.margin());
        let width = self.line.iter().map(|&piece| self.pieces[piece].stencil.advance).sum::<i32>() + 2 * margin;
        let room = orientation.swap(scene.size).map(|side| side as i32);
        let (left, top) = (corner[0].min(room[0] - width).max(0), corner[1].min(room[1] - self.height()).max(0));
        let plate = stored_edges([left, top, left + width, top + self.height()], orientation, scene.size);
        scene.fill(plate, layout.encode(label.colour));

        let colour = layout.encode(palette::text_on(label.colour));
        let mut pen = [left + margin, top];
        for &piece in &self.line {
            let Piece { stencil, start } = &mut self.pieces[piece];
            let mut origin = *start.get_or_insert_with(|| {
                scene.stencils.extend_from_slice(&stencil.coverage);
                (scene.stencils.len() - stencil.coverage.len()) as i32
            });
            let ink = std::array::from_fn(|side| pen[side % 2] + stencil.ink[side]);
            let edges = stored_edges(ink, orientation, scene.size);
            let mut steps = orientation.swap([1, ink[2] - ink[0]]);
            for (axis, mirrored) in [orientation.mirror_x, orientation.mirror_y].into_iter().enumerate() {
                if mirrored {
                    origin += (edges[axis + 2] - edges[axis] - 1) * steps[axis];
                    steps[axis] = -steps[axis];
                }
            }
            scene.stencil(edges, origin, steps, colour);
            pen[0] += stencil.advance;
        }
    }

    /// Sets `line` to the pieces of "name #id score%".
    fn spell(&mut self, label: &Label) {
        let piece = |text: &Arc<str>| Piece { stencil: font::stencil(text, self.face), start: None };
        if self.pieces.is_empty() {
            self.pieces.extend(SYMBOLS.map(|symbol| piece(&char::from(symbol).to_string().into())));
        }
        let name = self.piece_of_name.get(label.name).copied().unwrap_or_else(|| {
            let (index, piece) = (self.pieces.len(), piece(label.name));
            self.name_bytes += piece.stencil.cost(label.name);
            self.pieces.push(piece);
            self.piece_of_name.insert(label.name.clone(), index);
            index
        });
        let percent = (label.score.clamp(0.0, 1.0) * 100.0 + 0.5) as u32;
        self.suffix.clear();
        match label.track {
            Some(track) => write!(self.suffix, " #{track} {percent}%"),
            None => write!(self.suffix, " {percent}%"),
        }
        .expect("a vector takes any bytes");
        self.line.clear();
        self.line.push(name);
        self.line.extend(self.suffix.iter().filter_map(|byte| SYMBOLS.iter().position(|symbol| symbol == byte)));
    }
}

/// Where a rectangle of the upright picture lies in the stored one.
fn stored_edges([left, top, right, bottom]: Edges, orientation: Orientation, stored_size: [u32; 2]) -> Edges {
    let [a, b] = [[left, top], [right, bottom]].map(|corner| {
        orientation.to_stored(corner.map(|at| at as f32), stored_size.map(|side| side as f32)).map(|at| at as i32)
    });
    [a[0].min(b[0]), a[1].min(b[1]), a[0].max(b[0]), a[1].max(b[1])]
}
