//! The colours of objects, and of the text on them.

pub const BLACK: [u8; 3] = [0; 3];
pub const WHITE: [u8; 3] = [255; 3];

/// The sRGB colour of a class or a track. Close numbers get distant hues.
pub fn colour(number: u64) -> [u8; 3] {
    /// A whole turn is 2^32. Steps of the golden ratio spread any number of hues evenly.
    const HUE_STEP: u32 = 0x9E37_79B9;
    const FIRST_HUE: u32 = 0x8C00_0000;
    /// Saturation and value. Hues come close again after 8 and 13 steps, and the shade tells those apart.
    const SHADES: [(f32, f32); 3] = [(0.9, 1.0), (0.55, 1.0), (0.72, 0.88)];
    let hue = (number as u32).wrapping_mul(HUE_STEP).wrapping_add(FIRST_HUE) as f32 / u32::MAX as f32 * 6.0;
    let (saturation, value) = SHADES[(number % 3) as usize];
    [(hue - 3.0).abs() - 1.0, 2.0 - (hue - 2.0).abs(), 2.0 - (hue - 4.0).abs()]
        .map(|level| (255.0 * value * (1.0 - saturation * (1.0 - level.clamp(0.0, 1.0))) + 0.5) as u8)
}

/// Black or white, whichever has more contrast with `background`.
pub fn text_on(background: [u8; 3]) -> [u8; 3] {
    /// The luminance at which both have a contrast ratio of 4.6.
    const EVEN: f32 = 0.179;
    let [red, green, blue] = background.map(|level| (f32::from(level) / 255.0).powf(2.2));
    if 0.2126 * red + 0.7152 * green + 0.0722 * blue > EVEN { BLACK } else { WHITE }
}
