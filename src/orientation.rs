//! The eight ways in which a stored picture can differ from the upright one.

use serde::{Deserialize, Serialize};

/// Leads from the upright picture to the stored one: swap the axes, then mirror the stored axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Orientation {
    pub transposed: bool,
    pub mirror_x: bool,
    pub mirror_y: bool,
}

impl Orientation {
    pub const UPRIGHT: Self = Self { transposed: false, mirror_x: false, mirror_y: false };

    /// Swaps a pair of per-axis values between the stored and the upright picture, in either direction.
    pub fn swap<T>(self, [x, y]: [T; 2]) -> [T; 2] {
        if self.transposed { [y, x] } else { [x, y] }
    }

    /// Where an upright point lies in a stored picture of the given size.
    pub fn to_stored(self, upright: [f32; 2], stored_size: [f32; 2]) -> [f32; 2] {
        self.mirror(self.swap(upright), stored_size)
    }

    /// Where a point of a stored picture of the given size lies in the upright one.
    pub fn to_upright(self, stored: [f32; 2], stored_size: [f32; 2]) -> [f32; 2] {
        self.swap(self.mirror(stored, stored_size))
    }

    fn mirror(self, [x, y]: [f32; 2], [width, height]: [f32; 2]) -> [f32; 2] {
        [if self.mirror_x { width - x } else { x }, if self.mirror_y { height - y } else { y }]
    }
}
