use super::tiles::{TILE_SIDE, Tiles};
use super::*;
use crate::detection::{Classification, Detection, Keypoint, Mask, RotatedBox, Span};
use crate::orientation::Orientation;

const NOTHING: Style = Style { boxes: false, labels: false, masks: false, keypoints: false, line_width: 2 };
const FORMATS: [&str; 9] = ["GRAY8", "RGB", "BGRx", "NV12", "I420", "YUY2", "P010", "I420_10", "Y444_16"];

#[derive(Clone, Debug, PartialEq)]
struct Frame {
    layout: FrameLayout,
    planes: [Vec<u8>; 3],
}

impl Frame {
    /// All bytes are zero. Rows are padded to an odd stride, and each plane ends with its last sample.
    fn new(format: &str, width: u32, height: u32) -> Self {
        let yuv = Colour::Yuv { kr: 0.2126, kb: 0.0722, full_range: false };
        // The plane, offset and step of each component.
        let (places, chroma_shifts, colour, depth, padding_bits) = match format {
            "GRAY8" => ([[0, 0, 1]; 3], [0, 0], Colour::Gray, 8, 0),
            "RGB" => ([[0, 0, 3], [0, 1, 3], [0, 2, 3]], [0, 0], Colour::Rgb, 8, 0),
            "BGRx" => ([[0, 2, 4], [0, 1, 4], [0, 0, 4]], [0, 0], Colour::Rgb, 8, 0),
            "NV12" => ([[0, 0, 1], [1, 0, 2], [1, 1, 2]], [1, 1], yuv, 8, 0),
            "I420" => ([[0, 0, 1], [1, 0, 1], [2, 0, 1]], [1, 1], yuv, 8, 0),
            "YUY2" => ([[0, 0, 2], [0, 1, 4], [0, 3, 4]], [1, 0], yuv, 8, 0),
            "P010" => ([[0, 0, 2], [1, 0, 4], [1, 2, 4]], [1, 1], yuv, 10, 6),
            "I420_10" => ([[0, 0, 2], [1, 0, 2], [2, 0, 2]], [1, 1], yuv, 10, 0),
            "Y444_16" => ([[0, 0, 2], [1, 0, 2], [2, 0, 2]], [0, 0], yuv, 16, 0),
            _ => panic!("no format {format}"),
        };
        let row_stride = places[0][2] * width.next_multiple_of(2) as usize + 5;
        let components = std::array::from_fn(|index| {
            let ([plane, offset, step], [shift_x, shift_y]) =
                (places[index], if index > 0 { chroma_shifts } else { [0, 0] });
            Component { plane, offset, row_stride, step, shift_x, shift_y }
        });
        let layout = FrameLayout { width, height, components, colour, depth, padding_bits };
        Self { layout, planes: std::array::from_fn(|plane| vec![0; layout.plane_len(plane)]) }
    }

    fn paint(&mut self, painter: &mut Painter, result: &FrameResult, style: Style) -> Result<()> {
        painter.paint(&[result], style, &self.layout, self.planes.each_mut().map(|plane| &mut plane[..]))
    }

    fn painted(mut self, result: &FrameResult, style: Style) -> Self {
        self.paint(&mut Painter::default(), result, style).unwrap();
        self
    }

    fn at(&self, x: u32, y: u32) -> [u16; 3] {
        self.layout.components.map(|component| {
            let bytes = &self.planes[component.plane][component.position(x, y)..][..self.layout.sample_bytes()];
            bytes.iter().rev().fold(0, |sample, &byte| sample << 8 | u16::from(byte))
        })
    }

    fn pixels(&self) -> impl Iterator<Item = [u32; 2]> {
        (0..self.layout.height).flat_map(|y| (0..self.layout.width).map(move |x| [x, y]))
    }

    fn drawn(&self) -> Vec<[u32; 2]> {
        self.pixels().filter(|&[x, y]| self.at(x, y) != [0; 3]).collect()
    }

    fn class_colour(&self) -> [u16; 3] {
        self.layout.encode(palette::colour(0))
    }
}

fn person(bbox: [f32; 4]) -> Detection {
    Detection { label: "person".into(), score: 0.87, bbox, ..Detection::default() }
}

fn only(detection: Detection) -> FrameResult {
    FrameResult { detections: vec![detection], ..FrameResult::default() }
}

fn orientation(bits: u8) -> Orientation {
    Orientation { transposed: bits & 1 != 0, mirror_x: bits & 2 != 0, mirror_y: bits & 4 != 0 }
}

/// Objects of every kind, in and around a frame, with some senseless numbers.
fn random_result(random: &mut fastrand::Rng, size: [u32; 2], objects: usize) -> FrameResult {
    let coordinate = |random: &mut fastrand::Rng, axis: usize| match random.u8(..16) {
        0 => random.choice([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 3e9, -1e7]).unwrap(),
        _ => (random.f32() * 1.4 - 0.2) * size[axis] as f32,
    };
    let object = |random: &mut fastrand::Rng| {
        let [cx, cy, width, height, angle, score] = std::array::from_fn(|index| coordinate(random, index % 2));
        let spans = (random.u16(..40)..random.u16(..90)).filter(|y| y % 7 != 0).flat_map(|y| {
            [
                Span { y, left: y / 3, right: y + 1 },
                Span { y, left: y + 3, right: if y == 50 { u16::MAX } else { y + 9 } },
            ]
        });
        Detection {
            class: random.u32(..),
            label: random.choice(["", "car", "人", "a name that is much too long to fit"]).unwrap().into(),
            score,
            bbox: [cx, cy, cx + width, cy + height],
            track: random.bool().then(|| random.u64(..) >> random.u32(..64)),
            keypoints: (0..random.choice([0, 0, 3, 17]).unwrap())
                .map(|_| Keypoint { x: coordinate(random, 0), y: coordinate(random, 1), visibility: random.f32() })
                .collect(),
            mask: Some(Mask { spans: spans.collect() }),
            obb: random.bool().then_some(RotatedBox { cx, cy, width, height, angle }),
        }
    };
    FrameResult {
        orientation: orientation(random.u8(..8)),
        detections: (0..objects).map(|_| object(random)).collect(),
        classes: vec![Classification::default(); random.usize(..3)],
        ..FrameResult::default()
    }
}

#[test]
fn a_box_is_exact_in_every_format() {
    for format in FORMATS {
        let frame =
            Frame::new(format, 21, 15).painted(&only(person([3.0, 3.2, 14.8, 11.0])), Style { boxes: true, ..NOTHING });
        for [x, y] in frame.pixels() {
            let within = |inset: u32| (2 + inset..16 - inset).contains(&x) && (2 + inset..12 - inset).contains(&y);
            let expected = if within(0) && !within(2) { frame.class_colour() } else { [0; 3] };
            assert_eq!(frame.at(x, y), expected, "{format} at {x}, {y}");
        }
    }
}

#[test]
fn a_box_around_an_odd_frame_colours_its_last_samples_fully() {
    for (format, side) in FORMATS.into_iter().flat_map(|format| [(format, 1), (format, 33)]) {
        let result = only(person([0.0, 0.0, side as f32, side as f32]));
        let frame = Frame::new(format, side, side).painted(&result, Style { boxes: true, ..NOTHING });
        assert_eq!([frame.at(0, 0), frame.at(side - 1, side - 1)], [frame.class_colour(); 2], "{format}");
    }
}

#[test]
fn a_mask_tints_each_sample_once_by_the_share_that_it_covers() {
    let spans = vec![Span { y: 2, left: 2, right: 5 }, Span { y: 3, left: 2, right: 5 }];
    let result = only(Detection { mask: Some(Mask { spans }), ..Detection::default() });
    for format in FORMATS {
        let frame = Frame::new(format, 8, 8).painted(&result, Style { masks: true, ..NOTHING });
        let padding = frame.layout.padding_bits;
        let tint = |share: u32| {
            frame.class_colour().map(|full| (((u32::from(full) >> padding) * share + 128) >> 8 << padding) as u16)
        };
        assert_eq!(frame.at(2, 2), tint(102), "{format}");
        let beside = if frame.layout.components[1].shift_x == 1 { [0, tint(51)[1], tint(51)[2]] } else { [0; 3] };
        assert_eq!([frame.at(5, 3), frame.at(6, 3), frame.at(2, 4)], [beside, [0; 3], [0; 3]], "{format}");
    }
}

#[test]
fn only_17_points_get_a_skeleton_and_hidden_points_are_left_out() {
    let posed = |count: usize, elbow_visibility: f32| {
        let mut keypoints = vec![Keypoint { x: 30.0, y: 30.0, visibility: 0.49 }; count];
        keypoints[5] = Keypoint { x: 10.0, y: 10.0, visibility: 0.5 };
        keypoints[7] = Keypoint { x: 50.0, y: 10.0, visibility: elbow_visibility };
        let result = only(Detection { keypoints, ..Detection::default() });
        let frame = Frame::new("RGB", 64, 48).painted(&result, Style { keypoints: true, ..NOTHING });
        [[10, 10], [30, 10], [50, 10], [30, 30]].map(|[x, y]| frame.at(x, y))
    };
    let (white, limb, clear) = ([255; 3], palette::colour(0).map(u16::from), [0; 3]);
    assert_eq!(posed(17, 1.0), [white, limb, white, clear]);
    assert_eq!(posed(16, 1.0), [white, clear, white, clear]);
    assert_eq!(posed(17, 0.49), [white, clear, clear, clear]);
}

#[test]
fn a_rotated_box_replaces_the_upright_one() {
    let obb = RotatedBox { cx: 32.0, cy: 32.0, width: 30.0, height: 30.0, angle: std::f32::consts::FRAC_PI_4 };
    let result = only(Detection { obb: Some(obb), ..person(obb.bounds()) });
    let frame = Frame::new("RGB", 64, 64).painted(&result, Style { boxes: true, ..NOTHING });
    assert_eq!([frame.at(21, 21), frame.at(42, 42)], [frame.class_colour(); 2]);
    assert_eq!([frame.at(11, 11), frame.at(32, 32)], [[0; 3]; 2]);
}

#[test]
fn a_line_from_far_away_keeps_its_place() {
    let mut scene = scene::Scene::default();
    scene.restart([100, 100]);
    scene.stroke([-1e30, -1e30], [50.0, 50.0], 1.0, [0; 3]);
    let scene::Form::Stroke(stroke) = scene.shapes[0].form else { panic!("not a stroke") };
    assert_eq!((stroke.from, stroke.along), ([-1.0; 2], [51.0; 2]));
}

#[test]
fn a_label_stays_whole_inside_the_frame() {
    for name in ["person".into(), "long ".repeat(500)] {
        let area_at = |x: f32, y: f32| {
            let result =
                only(Detection { label: name.as_str().into(), track: Some(1234), ..person([x, y, x + 9.0, y + 9.0]) });
            Frame::new("RGB", 240, 320).painted(&result, Style { labels: true, ..NOTHING }).drawn()
        };
        let middle = area_at(0.0, 100.0);
        assert!(middle.len() > 1000 && middle.iter().all(|&[x, y]| x < 239 && (85..99).contains(&y)));
        for [x, y] in [[-5.0, -5.0], [235.0, 0.0], [235.0, 318.0]] {
            assert_eq!(area_at(x, y).len(), middle.len(), "at {x}, {y}");
        }
        assert!(area_at(300.0, 100.0).is_empty());
    }
}

#[test]
fn a_turned_frame_gets_the_upright_picture_turned() {
    let drawn = |orientation: Orientation| {
        let [width, height] = orientation.swap([161, 120]);
        let stored = move |point| orientation.to_stored(point, [width as f32, height as f32]);
        let (a, b) = (stored([30.0, 60.0]), stored([90.0, 100.0]));
        let result = FrameResult {
            orientation,
            classes: vec![Classification { class: 3, label: "tabby".into(), score: 0.5 }; 2],
            ..only(person([a[0].min(b[0]), a[1].min(b[1]), a[0].max(b[0]), a[1].max(b[1])]))
        };
        (Frame::new("RGB", width, height).painted(&result, Style::default()), stored)
    };
    let (upright, _) = drawn(Orientation::UPRIGHT);
    assert_eq!(upright.at(4, 4), palette::colour(3).map(u16::from));
    for bits in 1..8 {
        let (turned, stored) = drawn(orientation(bits));
        for [x, y] in upright.pixels() {
            let [column, row] = stored([x as f32 + 0.5, y as f32 + 0.5]);
            assert_eq!(turned.at(column as u32, row as u32), upright.at(x, y), "{bits} at {x}, {y}");
        }
    }
}

#[test]
fn colours_differ_and_follow_the_track() {
    let colours: std::collections::HashSet<_> = (0..80).map(palette::colour).collect();
    assert_eq!(colours.len(), 80);
    assert_eq!([palette::text_on([255, 255, 0]), palette::text_on([0, 0, 255])], [palette::BLACK, palette::WHITE]);
    let result = only(Detection { track: Some(7), ..person([0.0, 0.0, 8.0, 8.0]) });
    let frame = Frame::new("RGB", 8, 8).painted(&result, Style { boxes: true, ..NOTHING });
    assert_eq!(frame.at(0, 0), palette::colour(7).map(u16::from));
}

#[test]
fn senseless_results_touch_only_samples_and_a_used_painter_draws_like_a_new_one() {
    let (mut random, mut painter) = (fastrand::Rng::with_seed(1), Painter::default());
    for format in FORMATS {
        for size in [[1, 1], [2, 3], [67, 45], [200, 131], [MAX_SIDE, 1], [1, MAX_SIDE]] {
            let result = random_result(&mut random, size, 8);
            let style = Style { line_width: random.choice([0, 0, 1, 5, u32::MAX]).unwrap(), ..Style::default() };
            let blank = Frame::new(format, size[0], size[1]);
            let mut frame = blank.clone();
            frame.paint(&mut painter, &result, style).unwrap();
            assert!(frame == blank.clone().painted(&result, style), "{format} {size:?}");
            for ([x, y], each) in blank.pixels().flat_map(|pixel| blank.layout.components.map(|each| (pixel, each))) {
                frame.planes[each.plane][each.position(x, y)..][..blank.layout.sample_bytes()].fill(0);
            }
            assert!(frame == blank, "{format} {size:?}");
        }
    }
}

#[test]
fn a_short_plane_is_an_error() {
    let mut frame = Frame::new("NV12", 16, 16);
    frame.planes[1].pop();
    let error = frame.paint(&mut Painter::default(), &FrameResult::default(), Style::default()).unwrap_err();
    assert_eq!(error.to_string(), "plane 1 of the frame has 162 bytes, but its format needs 163");
}

#[test]
fn a_tile_lists_in_order_every_shape_that_covers_it() {
    let (mut random, mut painter, mut tiles) = (fastrand::Rng::with_seed(2), Painter::default(), Tiles::default());
    for size in [[200, 131], [65, 300], [200, 131]] {
        let layout = Frame::new("NV12", size[0], size[1]).layout;
        painter.compose(&[&random_result(&mut random, size, 10)], Style::default(), &layout).unwrap();
        tiles.sort(&painter.scene);
        let mut lists = std::collections::HashMap::new();
        for tile in &tiles.tiles {
            let list = &tiles.shapes[tile.start as usize..tile.end as usize];
            assert!(list.is_sorted_by(|a, b| a < b));
            assert_eq!(lists.insert([tile.left, tile.top].map(|at| u32::from(at) / TILE_SIDE), list), None);
        }
        for (index, shape) in painter.scene.shapes.iter().enumerate() {
            let [left, top, right, bottom] = shape.bounds;
            for [x, y] in (top..bottom).flat_map(|y| (left..right).map(move |x| [x, y])) {
                if !matches!(shape.form, scene::Form::Stroke(stroke) if stroke.coverage(x as i32, y as i32) == 0) {
                    assert!(lists[&[x / TILE_SIDE, y / TILE_SIDE]].contains(&(index as u32)));
                }
            }
        }
    }
}
