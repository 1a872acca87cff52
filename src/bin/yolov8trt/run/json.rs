//! Writes whole lines of JSON, from any number of inputs.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::paths::Destination;
use super::pictures::Album;
use crate::elements::sink_into;

pub enum Lines {
    StandardOutput,
    File { destination: Destination, file: OnceCell<Mutex<File>> },
}

impl Lines {
    pub fn file(destination: Destination) -> Self {
        Self::File { destination, file: OnceCell::new() }
    }

    pub fn destination(&self) -> Option<&Destination> {
        if let Self::File { destination, .. } = self { Some(destination) } else { None }
    }

    /// Nothing is buffered, so a reader sees each line at once, and a kill cuts none short.
    fn write(&self, line: &[u8]) -> Result<()> {
        match self {
            Self::StandardOutput => io::stdout().lock().write_all(line).context("cannot write to standard output"),
            Self::File { destination, file } => {
                let file = file.get_or_try_init(|| destination.create().map(Mutex::new))?;
                file.lock().write_all(line).with_context(|| destination.failure())
            }
        }
    }

    /// A sink for the element's `json` pad. A picture's line gains the key `file`.
    pub fn sink(self: Arc<Self>, album: Option<Arc<Album>>) -> Result<gst::Element> {
        sink_into(move |_, _, buffer| {
            let line = buffer.map_readable()?;
            let Some(album) = &album else { return self.write(&line) };
            let file = serde_json::to_string(&album.files[album.index(buffer)?].to_string_lossy())?;
            self.write(&[br#"{"file":"#, file.as_bytes(), b",", &line[1..]].concat())
        })
    }
}
