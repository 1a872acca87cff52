//! Reads back what the program wrote.

use std::fs;

use serde_json::Value;

use crate::support::{Picture, Process, Scratch, Viewer, eventually};

/// The rectangle in the scene.
pub const BOX: [f64; 4] = [32.0, 16.0, 112.0, 64.0];

pub fn parse_lines(text: &str) -> Vec<Value> {
    assert!(text.is_empty() || text.ends_with('\n'), "the last line is cut short");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_finds(line: &Value, expected: [f64; 4]) {
    let found: [f64; 4] = serde_json::from_value(line["detections"][0]["box"].clone()).unwrap();
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= 3.0), "{line}");
}

impl Scratch {
    pub fn lines(&self, name: &str) -> Vec<Value> {
        parse_lines(&fs::read_to_string(self.path(name)).unwrap())
    }

    pub fn line_count(&self, name: &str) -> usize {
        fs::read_to_string(self.path(name)).map_or(0, |text| text.matches('\n').count())
    }

    #[track_caller]
    pub fn await_lines(&self, name: &str, more: usize) {
        let wanted = self.line_count(name) + more;
        eventually("lines of JSON", || (self.line_count(name) >= wanted).then_some(()));
    }

    pub fn frames(&self, name: &str) -> Vec<Picture> {
        let viewer = Viewer::of("filesrc name=source", self.path(name).to_str().unwrap());
        std::iter::from_fn(|| viewer.next().unwrap()).collect()
    }
}

impl Process {
    #[track_caller]
    pub fn fails_with(mut self, words: &str) -> Self {
        let (status, errors) = (self.wait(), self.errors());
        assert!(matches!(status.code(), Some(1 | 2)) && errors.contains(words), "{status}, not {words:?}: {errors}");
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        eventually(words, || self.errors().contains(words).then_some(()));
    }
}

impl Picture {
    pub fn is_red(&self, x: u32, y: u32) -> bool {
        let [red, green, blue] = self.pixel(x, y);
        red > 180 && green < 70 && blue < 70
    }

    /// Whether anything is neither the scene's red nor its black.
    pub fn is_annotated(&self) -> bool {
        let [width, height] = self.size();
        let pixels = (0..width * height).map(|at| self.pixel(at % width, at / width));
        pixels.filter(|&[_, green, blue]| green > 110 || blue > 110).count() > 20
    }
}
