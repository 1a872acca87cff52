//! Turns text into coverage, with one font system and one cache for the whole process.

use std::collections::HashMap;
use std::sync::Arc;

use cosmic_text::{
    Align, Attrs, Buffer, Color, Ellipsize, EllipsizeHeightLimit, Family, FontSystem, Metrics, Shaping, SwashCache,
    Wrap, fontdb,
};
use once_cell::sync::Lazy;
use parking_lot::Mutex;

/// More than the widest label shows. It bounds the time that a name takes to shape.
const MAX_CHARS: usize = 160;
const CACHE_BYTES: usize = 16 << 20;

/// How text is set, in pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Face {
    pub size: i32,
    /// Longer text ends in an ellipsis.
    pub max_width: i32,
}

impl Face {
    pub fn line_height(self) -> i32 {
        self.size * 4 / 3
    }

    /// The room on either side of a line, which glyphs may overhang into.
    pub fn margin(self) -> i32 {
        self.size / 4
    }
}

/// A piece of upright text on one line.
#[derive(Debug)]
pub struct Stencil {
    /// Where the next piece starts.
    pub advance: i32,
    /// Left, top, right and bottom of `coverage`, from the start of the piece and the top of the line.
    pub ink: [i32; 4],
    pub coverage: Vec<u8>,
}

impl Stencil {
    /// About how much memory this takes in a cache, under the name `text`.
    pub fn cost(&self, text: &str) -> usize {
        self.coverage.len() + text.len() + 128
    }
}

/// Takes a process-wide lock, so callers keep what they get.
pub fn stencil(text: &Arc<str>, face: Face) -> Arc<Stencil> {
    static TYPESETTER: Lazy<Mutex<Typesetter>> = Lazy::new(|| {
        let mut fonts = built_in_fonts();
        fonts.load_system_fonts();
        Mutex::new(Typesetter::new(fonts))
    });
    TYPESETTER.lock().stencil(text, face)
}

/// Labels look the same on every machine, with or without fonts. The system's serve the scripts that this one lacks.
fn built_in_fonts() -> fontdb::Database {
    let mut fonts = fontdb::Database::new();
    fonts.load_font_source(fontdb::Source::Binary(Arc::new(dejavu::sans::regular())));
    fonts
}

struct Typesetter {
    fonts: FontSystem,
    stencils: HashMap<(Arc<str>, Face), Arc<Stencil>>,
    bytes: usize,
}

impl Typesetter {
    fn new(fonts: fontdb::Database) -> Self {
        let fonts = FontSystem::new_with_locale_and_db(sys_locale::get_locale().unwrap_or_default(), fonts);
        Self { fonts, stencils: HashMap::new(), bytes: 0 }
    }

    fn stencil(&mut self, text: &Arc<str>, face: Face) -> Arc<Stencil> {
        if self.bytes > CACHE_BYTES {
            self.stencils.clear();
            self.bytes = 0;
        }
        let stencil = self.stencils.entry((text.clone(), face)).or_insert_with(|| {
            let stencil = render(&mut self.fonts, text, face);
            self.bytes += stencil.cost(text);
            Arc::new(stencil)
        });
        stencil.clone()
    }
}

fn render(fonts: &mut FontSystem, text: &str, face: Face) -> Stencil {
    let on_one_line = |letter: char| if letter.is_control() || letter.is_whitespace() { ' ' } else { letter };
    let text: String = text.chars().take(MAX_CHARS).map(on_one_line).collect();
    let mut buffer = Buffer::new_empty(Metrics::new(face.size as f32, face.line_height() as f32));
    buffer.set_wrap(Wrap::None);
    buffer.set_ellipsize(Ellipsize::End(EllipsizeHeightLimit::Lines(1)));
    buffer.set_size(Some(face.max_width as f32), None);
    buffer.set_text(&text, &Attrs::new().family(Family::Name("DejaVu Sans")), Shaping::Advanced, Some(Align::Left));
    buffer.shape_until_scroll(fonts, false);

    let (mut advance, mut pixels, mut glyph_images) = (0, Vec::new(), SwashCache::new());
    if let Some(line) = buffer.layout_runs().next() {
        advance = (line.line_w.round() as i32).min(face.max_width);
        let (columns, rows) = (-face.margin()..advance + face.margin(), 0..face.line_height());
        // One baseline for all fonts, so that a name lines up with its digits.
        for glyph in line.glyphs.iter().map(|glyph| glyph.physical((0.0, face.size as f32), 1.0)) {
            glyph_images.with_pixels(fonts, glyph.cache_key, Color(0), |x, y, colour| {
                let (x, y) = (glyph.x + x, glyph.y + y);
                if colour.a() > 0 && columns.contains(&x) && rows.contains(&y) {
                    pixels.push((x, y, colour.a()));
                }
            });
        }
    }
    let union = |a: [i32; 4], b: [i32; 4]| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])];
    let ink = pixels.iter().map(|&(x, y, _)| [x, y, x + 1, y + 1]).reduce(union).unwrap_or_default();
    let width = ink[2] - ink[0];
    let mut coverage = vec![0u8; (width * (ink[3] - ink[1])) as usize];
    for (x, y, level) in pixels {
        let pixel = &mut coverage[((y - ink[1]) * width + x - ink[0]) as usize];
        *pixel = pixel.saturating_add(level);
    }
    Stencil { advance, ink, coverage }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACE: Face = Face { size: 20, max_width: 200 };

    fn without_system_fonts(text: &str) -> Arc<Stencil> {
        Typesetter::new(built_in_fonts()).stencil(&text.into(), FACE)
    }

    #[test]
    fn text_is_anti_aliased_and_needs_no_system_font() {
        let text = without_system_fonts("person");
        assert!(text.coverage.contains(&255) && text.coverage.iter().any(|level| (64..192).contains(level)));
        assert_eq!(text.coverage, stencil(&"person".into(), FACE).coverage);
    }

    #[test]
    fn long_text_is_cut_to_the_width_in_either_direction() {
        for word in ["wide ", "W", "שלום ", "人"] {
            let text = without_system_fonts(&word.repeat(10_000));
            assert!((150..=200).contains(&text.advance), "{word}: {}", text.advance);
            assert!(text.ink[0] < 20 && text.ink[2] > text.advance - 20, "{word}: {:?}", text.ink);
        }
    }

    #[test]
    fn markup_and_line_breaks_are_plain_text() {
        assert!(without_system_fonts("<b>a</b>").advance > 5 * without_system_fonts("a").advance);
        assert_eq!(without_system_fonts("a\nb\u{2029}c\0d").coverage, without_system_fonts("a b c d").coverage);
        assert!(without_system_fonts("").coverage.is_empty());
    }

    #[test]
    fn the_cache_is_bounded() {
        let mut typesetter = Typesetter::new(built_in_fonts());
        for max_width in 20..40 {
            typesetter.stencil(&" ".repeat(CACHE_BYTES / 4).into(), Face { max_width, ..FACE });
            assert!(typesetter.stencils.len() <= 4);
        }
    }
}
