//! A constant-velocity Kalman filter over a box's centre and size.
//!
//! The four coordinates move independently, and their noise is the same share of the box's size. They therefore
//! share one 2x2 covariance, in units of that size, in place of an 8x8 one.

/// Standard deviations, as in DeepSORT: of a measured coordinate and its drift in a frame, and of a frame's change
/// in velocity.
const POSITION_NOISE: f32 = 1.0 / 20.0;
const VELOCITY_NOISE: f32 = 1.0 / 160.0;
/// In pixels. Thinner boxes count as this wide, so that they overlap themselves.
pub const MIN_SIDE: f32 = 1.0;

/// The centre's x and y, the width and the height.
pub type Extent = [f32; 4];

pub fn extent_of([left, top, right, bottom]: [f32; 4]) -> Extent {
    [(left + right) / 2.0, (top + bottom) / 2.0, (right - left).max(MIN_SIDE), (bottom - top).max(MIN_SIDE)]
}

pub fn edges_of([x, y, width, height]: Extent) -> [f32; 4] {
    [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
}

pub struct Motion {
    pub extent: Extent,
    /// Per frame.
    velocity: Extent,
    position_variance: f32,
    covariance: f32,
    velocity_variance: f32,
}

impl Motion {
    pub fn new(extent: Extent) -> Self {
        Self {
            extent,
            velocity: [0.0; 4],
            position_variance: (2.0 * POSITION_NOISE).powi(2),
            covariance: 0.0,
            velocity_variance: (10.0 * VELOCITY_NOISE).powi(2),
        }
    }

    pub fn centre(&self) -> [f32; 2] {
        [self.extent[0], self.extent[1]]
    }

    /// Moves on by one frame.
    pub fn advance(&mut self) {
        for (value, velocity) in self.extent.iter_mut().zip(self.velocity) {
            *value += velocity;
        }
        for side in &mut self.extent[2..] {
            *side = side.max(MIN_SIDE);
        }
        self.position_variance += 2.0 * self.covariance + self.velocity_variance + POSITION_NOISE.powi(2);
        self.covariance += self.velocity_variance;
        self.velocity_variance += VELOCITY_NOISE.powi(2);
    }

    pub fn correct(&mut self, measured: Extent) {
        let variance = self.position_variance + POSITION_NOISE.powi(2);
        let (position_gain, velocity_gain) = (self.position_variance / variance, self.covariance / variance);
        for ((value, velocity), measured) in self.extent.iter_mut().zip(&mut self.velocity).zip(measured) {
            let surprise = measured - *value;
            *value += position_gain * surprise;
            *velocity += velocity_gain * surprise;
        }
        self.velocity_variance = (self.velocity_variance - velocity_gain * self.covariance).max(0.0);
        self.covariance *= 1.0 - position_gain;
        self.position_variance *= 1.0 - position_gain;
    }

    /// Stops the box from growing or shrinking. One that slid behind something would otherwise shrink to nothing.
    pub fn hold_size(&mut self) {
        self.velocity[2..].fill(0.0);
    }

    /// The standard deviation of the position, as a share of the size.
    pub fn uncertainty(&self) -> f32 {
        self.position_variance.sqrt()
    }
}
