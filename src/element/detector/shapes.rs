//! Chooses the network's input size for each frame of a stream.

use anyhow::Result;

use super::settings::{Letterbox, Settings};
use crate::letterbox::rect_input;
use crate::model::Model;

#[derive(Clone)]
pub struct Shapes {
    full: [u32; 2],
    /// `None` if every frame is padded to the full input.
    stride: Option<u32>,
    /// Whether only the first frame's shape is worth an engine of its own: a folder of pictures has dozens.
    first_only: bool,
    first: Option<[u32; 2]>,
}

impl Shapes {
    pub fn new(model: &Model, settings: &Settings) -> Result<Self> {
        let stride = match settings.letterbox {
            Letterbox::Auto => model.stride,
            Letterbox::Rect => Some(model.resizable("letterbox=rect")?),
            Letterbox::Square => None,
        };
        let full = model.full_input(Some(settings.input_size).filter(|&size| size > 0))?;
        Ok(Self { full, stride, first_only: settings.letterbox == Letterbox::Auto, first: None })
    }

    pub fn choose(&mut self, upright: [u32; 2]) -> [u32; 2] {
        let Some(stride) = self.stride else { return self.full };
        let rect = rect_input(upright, self.full, stride);
        if self.first_only && *self.first.get_or_insert(rect) != rect { self.full } else { rect }
    }
}
