//! Sorts shapes into square tiles, so that the GPU visits only what is drawn on, and one thread owns each sample.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::scene::{Scene, Shape};

/// As in `kernels/draw.cu`.
pub const TILE_SIDE: u32 = 32;

/// As in `kernels/draw.cu`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tile {
    pub left: u16,
    pub top: u16,
    /// The tile's part of `Tiles::shapes`.
    pub start: u32,
    pub end: u32,
}

#[derive(Default)]
pub struct Tiles {
    /// Those that have a shape.
    pub tiles: Vec<Tile>,
    /// Indices of shapes, tile after tile, in drawing order within each.
    pub shapes: Vec<u32>,
    /// For each tile of the frame, its number of shapes and later where its next one goes. All zero between scenes.
    cursors: Vec<u32>,
}

impl Tiles {
    /// A counting sort that touches only the tiles that have a shape.
    pub fn sort(&mut self, scene: &Scene) {
        let [across, down] = scene.size.map(|side| side.div_ceil(TILE_SIDE) as usize);
        let place = |tile: &Tile| (usize::from(tile.top) * across + usize::from(tile.left)) / TILE_SIDE as usize;
        self.cursors.resize(across * down, 0);
        self.tiles.clear();
        for shape in &scene.shapes {
            for_each_tile(shape, |column, row| {
                let count = &mut self.cursors[row as usize * across + column as usize];
                if *count == 0 {
                    let [left, top] = [column, row].map(|index| (index * TILE_SIDE) as u16);
                    self.tiles.push(Tile { left, top, start: 0, end: 0 });
                }
                *count += 1;
            });
        }
        let mut total = 0;
        for tile in &mut self.tiles {
            tile.start = total;
            total += std::mem::replace(&mut self.cursors[place(tile)], tile.start);
            tile.end = total;
        }
        self.shapes.resize(total as usize, 0);
        for (index, shape) in scene.shapes.iter().enumerate() {
            for_each_tile(shape, |column, row| {
                let cursor = &mut self.cursors[row as usize * across + column as usize];
                self.shapes[*cursor as usize] = index as u32;
                *cursor += 1;
            });
        }
        for tile in &self.tiles {
            self.cursors[place(tile)] = 0;
        }
    }
}

fn for_each_tile(shape: &Shape, mut visit: impl FnMut(u32, u32)) {
    let tiles_of = |pixels: Range<u32>| pixels.start / TILE_SIDE..pixels.end.div_ceil(TILE_SIDE);
    for row in tiles_of(shape.bounds[1]..shape.bounds[3]) {
        for column in tiles_of(shape.columns(row * TILE_SIDE..(row + 1) * TILE_SIDE)) {
            visit(column, row);
        }
    }
}
